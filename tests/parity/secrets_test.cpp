#include "report/secrets.hpp"

#include <gtest/gtest.h>

namespace lockstep::parity {
namespace {

using Rewritings = std::initializer_list<std::pair<const char*, const char*>>;

TEST(Secrets, AreMaskedInCommandsAndMessages) {
  for (const auto& [given, shown] : Rewritings{
           {"API_TOKEN=ab python a.py --key cd --lr 3", "API_TOKEN=*** python a.py --key *** --lr 3"},
           {"a.py --hf-token='a b' --password \"c d\"; ls", "a.py --hf-token='***' --password \"***\"; ls"},
           {"PGPASSWORD=12 a.py db.secretKey=x --key 123", "PGPASSWORD=*** a.py db.secretKey=*** --key ***"},
           {"bad {'api_key': 'ab', 'lr': 1}, password: cd", "bad {'api_key': '***', 'lr': 1}, password: ***"},
           {"GET /runs?token=ab failed", "GET /runs?token=*** failed"},
       })
    EXPECT_EQ(without_secrets(given, Syntax::words), shown);
}

TEST(Secrets, AreMaskedInSource) {
  for (const auto& [given, shown] : Rewritings{
           {"login(token='ab', retries=3)", "login(token='***', retries=3)"},
           {"api_key: str | None = r'a\\'b'", "api_key: str | None = r'***'"},
           {"os.environ['HF_TOKEN'] = 'ab'", "os.environ['HF_TOKEN'] = '***'"},
           {"x = getenv('MY_KEY', 'ab')", "x = getenv('MY_KEY', '***')"},
           {"secret = getenv('SECRET') or 'ab'; y = 'c'", "secret = getenv('SECRET') or '***'; y = 'c'"},
           {"add('--key', '-k', type=str, default='ab')", "add('--key', '-k', type=str, default='***')"},
           {"system('TOKEN=ab upload --key cd')", "system('TOKEN=*** upload --key ***')"},
           {"PASSWORD = 123", "PASSWORD = ***"},
           {"KEY = (\n  '''a\nb''')\nx = 1", "KEY = (\n  '''***\n''')\nx = 1"},
       })
    EXPECT_EQ(without_secrets(given, Syntax::code), shown);
}

TEST(Secrets, KeysAndTokensOfModelsStayReadable) {
  for (const char* command :
       {"a.py --max-tokens 128 --key-dim=64 --tokenizer gpt2 --pad-token '<pad>'",
        "TOKENIZERS_PARALLELISM=false HF_TOKEN=$HF_TOKEN a.py --key-file id.pem --use-key --fast", "KeyError: 'loss'"})
    EXPECT_EQ(without_secrets(command, Syntax::words), command);
  for (const char* line :
       {"key = self.k_proj(x)", "key = rearrange(k, 'b n d -> b d n')", "f(tokenizer='gpt2', key_dim=8)",
        "for name in ['query', 'key', 'value']:", "if key == 'lr': token = tokens[0] - key", "y = x -key + 1"})
    EXPECT_EQ(without_secrets(line, Syntax::code), line);
}

TEST(Secrets, OneThatWasSeenIsMaskedWithoutItsNameButAPlainWordIsNot) {
  note_secrets("a.py --key swordfish", Syntax::words);
  note_secrets("TOKEN = 'tk-90210'\nbest = pick(key='accuracy')", Syntax::code);
  EXPECT_EQ(without_noted_secrets("swordfish, xtk-90210, accuracy, KEY=VALUE"), "***, x***, accuracy, KEY=VALUE");
}

TEST(Secrets, ACausesValuesAreMaskedIfItsSubjectIsASecret) {
  Report report;
  report.causes = {{.subject = "api_key", .left = "'first'", .right = "'other'", .advice = "Use 'first', not 'other'."},
                   {.subject = "key_dim", .left = "8", .right = "16"}};
  report = without_secrets(report);
  EXPECT_EQ(report.causes[0].left + report.causes[0].right + report.causes[0].advice,
            "'***''***'Use '***', not '***'.");
  EXPECT_EQ(report.causes[1].left + report.causes[1].right, "816");
}

}  // namespace
}  // namespace lockstep::parity
