#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "support.hpp"

namespace lockstep::distributed {

void run_faulty_job(std::string_view fault, const std::filesystem::path& checkpoint) {
  if (fault == "finalizes") MPI_Init(nullptr, nullptr);
  const Job job({.timeout = std::chrono::seconds(fault == "hangs" ? 2 : 200)});
  Training training(Mode::graph, DType::f32, BatchStatistics::per_replica);
  training.step.build(shard(zeros({5, 3, 4})));
  for (std::int64_t done = resume(checkpoint, training.model); done < 6;) {
    if (done == 3 && rank() == rank_count() - 1) {
      if (fault == "dies") std::raise(SIGKILL);
      if (fault == "throws") throw Error("the disk is on fire");
      if (fault == "returns") return;
      if (fault == "hangs") ::pause();
    }
    if (rank() == 0) std::cout << "step " << done + 1 << '\n' << std::flush;
    training.train(done, 5);
    distributed::save_checkpoint(checkpoint, training.model, ++done);
  }
  if (fault == "finalizes") MPI_Finalize();
}

}  // namespace lockstep::distributed

int main(int argc, char** argv) try {
  ::testing::InitGoogleMock(&argc, argv);
  if (argc == 3) {
    lockstep::distributed::run_faulty_job(argv[1], argv[2]);
    return 0;
  }
  const lockstep::distributed::Job job;
  if (lockstep::distributed::rank_count() < 2) throw lockstep::Error("these tests need mpirun and two ranks or more");
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << std::string(error.what()) + '\n';
  return 2;
}
