#include "report/tell/tell.hpp"

namespace lockstep::parity {

Cause tell(const OtherCourse& course, const Finding& /*finding*/) {
  if (course.backwards && course.backwards->left != course.backwards->right) {
    const Texts ways{course.backwards->left ? "from the end" : "from the start",
                     course.backwards->right ? "from the end" : "from the start"};
    return cause(CauseKind::structure, "reverse", ways,
                 text("The ", course.function, " at ", course.line, " walks ", ways.left, " on the left, and ",
                      ways.right, " on the right."));
  }
  const auto course_of = [&](std::int64_t rounds, std::int64_t other) -> std::string {
    if (!course.is_branch && course.in_host_code && rounds == course.rounds[*course.in_host_code])
      return rounds > other ? "more rounds" : "fewer rounds";
    if (!course.is_branch) return text(rounds, rounds == 1 ? " round" : " rounds");
    if (course.function == "cond") return rounds > 0 ? "the first branch" : "the second branch";
    if (course.function == "while_loop") return rounds > 0 ? "a further test" : "no more than most_rounds";
    return rounds > 0 ? "the update" : "no update";
  };
  const Texts taken = each(course.rounds, course_of);
  std::string why = "No single difference in its condition decides that; see whether rounding can tip it.";
  if (course.backwards) why = "What it walks along has another length.";
  if (course.condition) why = "Its condition differs: " + cause_of(*course.condition, false).advice;
  if (course.in_host_code) {
    why = text("The ", to_string(*course.in_host_code),
               " has no such call, so that is only how its ops look. Compare the conditions, and what they read.");
  }
  return cause(CauseKind::structure, course.is_branch && course.function != "while_loop" ? "branch" : "rounds", taken,
               text("The ", course.function, " at ", course.line, " takes ", taken.left, " on the left, and ",
                    taken.right, " on the right. ", why));
}

}  // namespace lockstep::parity
