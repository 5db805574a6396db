#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/io/images.hpp"

// What the names of folders, files and arrays say of their content.
namespace lockstep::io {

std::string lower_case(std::string_view name);

/// Its runs of letters in lower case, also cut at capitals and after an "x" or "y" before a split's name. So "Xtrain",
/// "xTrain" and "x_train_2" all give "x" and "train".
std::vector<std::string> words_of(std::string_view name);

enum class NamedSplit { train, validation, test };

/// The one split that a name such as "x_train", "val2017" or "t10k-images" speaks of. "latest" and "values" name none.
std::optional<NamedSplit> split_in_name(std::string_view name);

/// What "seg_train" and "seg_test" have in common: their words but for the split's.
std::vector<std::string> words_besides_split(std::string_view name);

/// The split to read, where those in `present` are named: `Split::test` falls back on validation. A lone split that is
/// not the training one serves any request. Refuses otherwise, and quotes `names`.
NamedSplit choose_split(const std::vector<NamedSplit>& present, Split wanted, const std::vector<std::string>& names);

}  // namespace lockstep::io
