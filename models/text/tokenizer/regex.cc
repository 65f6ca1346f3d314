#include "models/text/tokenizer/regex.h"

#include <pcre2.h>

#include <new>

#include "models/runtime/error.h"
#include "models/text/tokenizer/text.h"

namespace kf {
namespace {

// PCRE2's \s also matches U+180E, which the patterns' own engine does not count as a space.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  for (size_t i = 0; i < pattern.size(); i++) {
    const std::string_view item = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    i += item.size() - 1;
  }
  return result;
}

std::string describe(int error) {
  PCRE2_UCHAR text[256];
  pcre2_get_error_message(error, text, sizeof text);
  return reinterpret_cast<char*>(text);
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string source = with_unicode_spaces(pattern);
  int error;
  PCRE2_SIZE offset;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (!code) {
    fail("the tokenizer's pattern %s is not supported: %s", quoted(pattern).c_str(),
         describe(error).c_str());
  }
  code_.reset(code, pcre2_code_free);
}

std::string Regex::escape(std::string_view text) {
  return "\\Q" + replaced(text, "\\E", "\\E\\\\E\\Q") + "\\E";
}

std::vector<Regex::Stretch> Regex::cut(std::string_view text) const {
  std::vector<Stretch> stretches;
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
  size_t done = 0;
  for (; done < text.size(); done = span[1]) {
    const int status = pcre2_match(static_cast<pcre2_code*>(code_.get()),
                                   reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0)
      fail("the tokenizer's pattern failed on this text: %s", describe(status).c_str());
    if (span[0] > done) stretches.push_back({text.substr(done, span[0] - done), false});
    stretches.push_back({text.substr(span[0], span[1] - span[0]), true});
  }
  if (done < text.size()) stretches.push_back({text.substr(done), false});
  return stretches;
}

}  // namespace kf
