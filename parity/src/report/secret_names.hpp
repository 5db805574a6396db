#pragma once

#include <string_view>

namespace lockstep::parity {

/// What a name says of its value. In this field keys and tokens are mostly no secrets.
enum class Secrecy {
  /// `tokenizer`, `pad_token`, `key_file`
  harmless,
  /// `max_tokens`, `key_dim`: a secret unless it is a small number
  unless_count,
  /// `key`, `MY_TOKEN`
  possible,
  /// `api_key`, `PGPASSWORD`
  certain,
};

Secrecy secrecy_of(std::string_view name);
bool is_secret(Secrecy secrecy, std::string_view value);

}  // namespace lockstep::parity
