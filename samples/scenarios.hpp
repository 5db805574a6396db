#pragma once

#include <utility>
#include <vector>

#include "lockstep/parity/scenario.hpp"

namespace lockstep::samples {

parity::Scenario ganomaly_scenario();
parity::Scenario ganomaly_reported_scenario();
parity::Scenario ganomaly_collapse_scenario();
parity::Scenario wgan_gp_critic_scenario();
parity::Scenario wgan_gp_scenario();
parity::Scenario upsampling_penalty_scenario();
parity::Scenario penalty_layer_scenario();
parity::Scenario time_distributed_scenario();
parity::Scenario rnn_batchnorm_scenario();
parity::Scenario variable_frames_scenario();
parity::Scenario solver_scenario();
parity::Scenario resnet_scenario();
parity::Scenario transformer_scenario();
std::vector<parity::Scenario> benchmark_scenarios();

/// All that `parity-test` offers.
inline std::vector<parity::Scenario> scenarios() {
  std::vector all{ganomaly_scenario(),
                  ganomaly_reported_scenario(),
                  ganomaly_collapse_scenario(),
                  wgan_gp_critic_scenario(),
                  wgan_gp_scenario(),
                  upsampling_penalty_scenario(),
                  penalty_layer_scenario(),
                  time_distributed_scenario(),
                  rnn_batchnorm_scenario(),
                  variable_frames_scenario(),
                  solver_scenario(),
                  resnet_scenario(),
                  transformer_scenario()};
  for (parity::Scenario& scenario : benchmark_scenarios()) all.push_back(std::move(scenario));
  return all;
}

}  // namespace lockstep::samples
