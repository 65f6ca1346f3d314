#include "models/text/tokenizer/bpe.h"

#include <cstdio>
#include <queue>

#include "models/runtime/error.h"
#include "models/text/tokenizer/text.h"

namespace kf {
namespace {

uint64_t joined(int32_t high, int32_t low) { return uint64_t(high) << 32 | uint32_t(low); }

}  // namespace

Bpe::Bpe(const Json& model)
    : vocabulary_(model),
      fuse_unknown_(model["fuse_unk"].flag(false)),
      byte_fallback_(model["byte_fallback"].flag(false)),
      ignore_merges_(model["ignore_merges"].flag(false)) {
  const Json dropout = model["dropout"];
  if (!dropout.is_null() && dropout.number() != 0) dropout.refuse("is not supported");
  for (const Json& affix : {model["continuing_subword_prefix"], model["end_of_word_suffix"]}) {
    if (!affix.is_null() && !affix.text().empty()) affix.refuse("is not supported");
  }
  read_merges(model["merges"]);
}

void Bpe::read_merges(const Json& merges) {
  if (!merges.is_array()) merges.refuse("must be an array");
  merges_.reserve(merges.size());
  for (size_t rank = 0; rank < merges.size(); rank++) {
    const Json merge = merges.at(rank);
    std::string left, right;
    if (merge.is_array()) {
      left = merge.at(0).text(), right = merge.at(1).text();
    } else if (const size_t space = merge.text().find(' '); space != std::string::npos) {
      left = merge.text().substr(0, space), right = merge.text().substr(space + 1);
    }
    const int32_t first = vocabulary_.find(left), second = vocabulary_.find(right),
                  result = vocabulary_.find(left + right);
    if (first < 0 || second < 0 || result < 0) {
      merges.refuse("has an entry, number " + std::to_string(rank) + ", outside the vocabulary");
    }
    merges_[joined(first, second)] = {static_cast<int32_t>(rank), result};
  }
}

const Bpe::Merge* Bpe::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(joined(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

// A character without a token becomes its bytes, or the unknown token, or nothing.
std::vector<int32_t> Bpe::characters(const std::string& word) const {
  std::vector<int32_t> tokens;
  for (size_t at = 0; at < word.size();) {
    const std::string character =
        word.substr(at, character_size(std::string_view(word).substr(at)));
    at += character.size();
    if (const int32_t token = vocabulary_.find(character); token >= 0) {
      tokens.push_back(token);
      continue;
    }
    const size_t before = tokens.size();
    bool spelled = byte_fallback_;
    for (size_t i = 0; spelled && i < character.size(); i++) {
      char name[8];
      snprintf(name, sizeof name, "<0x%02X>", static_cast<unsigned char>(character[i]));
      spelled = tokens.emplace_back(vocabulary_.find(name)) >= 0;
    }
    if (spelled) continue;
    tokens.resize(before);
    const bool fused = fuse_unknown_ && before > 0 && tokens.back() == vocabulary_.unknown();
    if (vocabulary_.unknown() >= 0 && !fused) tokens.push_back(vocabulary_.unknown());
  }
  return tokens;
}

// For Llama-2 a word is the whole text, so this takes n log n: a linked list of tokens, and a heap
// of the pairs that could merge, by rank and then from the left.
void Bpe::encode(const std::string& word, std::vector<int32_t>& tokens) const {
  if (const int32_t whole = ignore_merges_ ? vocabulary_.find(word) : -1; whole >= 0) {
    return tokens.push_back(whole);
  }
  std::vector<int32_t> symbols = characters(word);  // -1 once merged into its left neighbour
  const int32_t count = symbols.size();
  std::vector<int32_t> previous(count), next(count);
  for (int32_t i = 0; i < count; i++) previous[i] = i - 1, next[i] = i + 1;

  auto merge_at = [&](int32_t i) {
    const bool pair = i >= 0 && symbols[i] >= 0 && next[i] < count;
    return pair ? find_merge(symbols[i], symbols[next[i]]) : nullptr;
  };
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
  auto offer = [&](int32_t i) {
    if (const Merge* merge = merge_at(i)) queue.push(joined(merge->rank, i));
  };
  for (int32_t i = 0; i < count; i++) offer(i);
  while (!queue.empty()) {
    const int32_t rank = queue.top() >> 32, i = static_cast<int32_t>(queue.top());
    queue.pop();
    const Merge* merge = merge_at(i);
    if (!merge || merge->rank != rank) continue;  // One of the pair has merged since.
    symbols[i] = merge->result;
    symbols[next[i]] = -1;
    next[i] = next[next[i]];
    if (next[i] < count) previous[next[i]] = i;
    offer(previous[i]);
    offer(i);
  }
  for (int32_t i = 0; i < count; i = next[i]) tokens.push_back(symbols[i]);
}

}  // namespace kf
