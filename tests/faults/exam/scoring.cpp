#include "faults/exam/scoring.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "lockstep/detail/text.hpp"

namespace lockstep::faults {
namespace {

using detail::text;
using parity::Cause;
using parity::Report;

std::string what_was_said(const Report& report) {
  std::string lines = text("  said:  ", report.verdict);
  if (report.first) lines += text(" at step ", report.first->step, " in ", report.first->name);
  for (const Cause& cause : report.causes) {
    lines += text("\n         ", cause.confirmed ? "confirmed " : "unconfirmed ", cause.kind, " in ", cause.site,
                  cause.other_sites.empty() ? "" : ", ", detail::join(cause.other_sites), " at ", cause.source);
  }
  return lines + '\n';
}

/// A checker that throws has found nothing, and has not passed a correct pair either.
Report report_of(const Trial& trial) {
  try {
    return run_checker(trial);
  } catch (const std::exception& error) {
    return {.verdict = parity::Verdict::diverged,
            .first = parity::FirstDivergence{-1, text("an exception: ", error.what())}};
  }
}

void write_tally(std::ostream& stream, const std::string& name, const Tally& tally) {
  stream << std::left << std::setw(13) << name << std::right << std::setw(7) << tally.faults;
  for (const int count : {tally.found, tally.at_line, tally.at_layer, tally.same_kind}) {
    stream << std::setw(8) << count << std::setw(7) << 100.0 * count / std::max(tally.faults, 1) << '%';
  }
  stream << '\n';
}

}  // namespace

bool is_within(std::string_view path, std::string_view ancestor) {
  return path.starts_with(ancestor) && (path.size() == ancestor.size() || path[ancestor.size()] == '/');
}

bool names_line(const Cause& cause, const Place& place) {
  return std::ranges::any_of(std::array{cause.source, cause.left_source, cause.right_source},
                             [&](const std::string& source) {
                               return source.ends_with(text("models.cpp:", place.line)) ||
                                      source.ends_with(text("models.cpp:", place.line + line_shift));
                             });
}

bool names_layer(const Cause& cause, const Place& place) {
  const auto fits = [&](std::string site) {
    for (std::size_t at = 0; (at = site.find(name_suffix)) != std::string::npos;) site.erase(at, name_suffix.size());
    if (!place.layer.empty()) return is_within(site, place.layer);
    return place.scope.empty() ? site == "learn" || site == "validate" : site == place.scope;
  };
  return fits(cause.site) && std::ranges::all_of(cause.other_sites, fits);
}

bool Results::passed() const {
  return 100 * all.found >= 99 * all.faults && 100 * all.at_line >= 97 * all.faults && false_alarms == 0;
}

void score_faults(std::uint64_t seed, const FaultTrial& drawn, const Report& report, Results& results) {
  const Edits planted = faults_of(drawn.trial);
  const bool found = report.first && report.first->step == drawn.first_step;
  std::vector<Cause> confirmed = report.causes;
  std::erase_if(confirmed, [](const Cause& cause) { return !cause.confirmed; });
  const auto scores = [&](const Edit& fault, bool (*names)(const Cause&, const Place&)) {
    const auto names_some = [&](const Cause& cause) {
      return std::ranges::any_of(planted, [&](const Edit& other) { return names(cause, other.place); });
    };
    return std::ranges::all_of(confirmed, names_some) &&
           std::ranges::any_of(confirmed, [&](const Cause& cause) { return names(cause, fault.place); });
  };

  std::string complaints = found ? "" : text("  miss:  the sides first differ at step ", drawn.first_step, '\n');
  for (const Edit& fault : drawn.effective) {
    const bool at_line = scores(fault, names_line);
    const auto files_it = [&](const Cause& cause) {
      return names_line(cause, fault.place) && cause.kind == fault.change.kind;
    };
    if (!at_line) complaints += text("  miss:  not confirmed at its line, or beside a wrong one: ", fault, '\n');
    for (Tally* tally : {&results.all, &results.by_kind[text(*fault.change.kind)]}) {
      ++tally->faults;
      tally->found += found ? 1 : 0;
      tally->at_line += at_line ? 1 : 0;
      tally->at_layer += scores(fault, names_layer) ? 1 : 0;
      tally->same_kind += at_line && std::ranges::any_of(confirmed, files_it) ? 1 : 0;
    }
  }
  ++results.fault_trials;
  results.put_aside += drawn.put_aside;
  results.effects.insert(results.effects.end(), drawn.effects.begin(), drawn.effects.end());
  if (!complaints.empty())
    results.misses.push_back(text("--fault ", seed, ": ", drawn.trial, what_was_said(report), complaints));
}

void score_correct_pair(std::uint64_t seed, const Trial& trial, const Report& report, Results& results) {
  ++results.correct_pairs;
  if (report.passed() && report.causes.empty() && report.judged_steps == trial.steps) return;
  ++results.false_alarms;
  results.misses.push_back(text("--pair ", seed, ": ", trial, what_was_said(report), "  miss:  the pair is correct\n"));
}

Results examine(int faults, int correct_pairs, std::uint64_t first_seed, Specimens models) {
  Results results;
  for (std::uint64_t seed = first_seed; results.all.faults < faults; ++seed) {
    const FaultTrial drawn = draw_faults(seed, models);
    score_faults(seed, drawn, report_of(drawn.trial), results);
  }
  for (std::uint64_t seed = first_seed; results.correct_pairs < correct_pairs; ++seed) {
    const Trial trial = draw_correct_pair(seed, models);
    score_correct_pair(seed, trial, report_of(trial), results);
  }
  return results;
}

std::string to_string(const Results& results) {
  std::ostringstream stream;
  for (const std::string& miss : results.misses) stream << miss << '\n';
  if (!results.effects.empty()) {
    stream << std::fixed << std::setprecision(1)
           << "kind          faults   at first step     at its line    at its layer       same kind\n";
    for (const auto& [kind, tally] : results.by_kind) write_tally(stream, kind, tally);
    write_tally(stream, "all", results.all);
    std::vector<double> effects = results.effects;
    std::ranges::sort(effects);
    stream << std::scientific << '\n'
           << results.fault_trials << " trials; first effects from " << effects.front() << ", median "
           << effects[effects.size() / 2] << "; " << results.put_aside << " draws put aside as nil or too faint\n";
  }
  if (results.correct_pairs > 0) {
    stream << results.false_alarms << " false alarms in " << results.correct_pairs << " correct pairs\n";
  }
  return stream.str();
}

}  // namespace lockstep::faults
