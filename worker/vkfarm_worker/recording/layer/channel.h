// The connection to the recorder, which keeps what the layer writes down and decides what is worth saving.
//
// A message is one line of JSON, which bytes may follow. An answer is one line of numbers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

using Numbers = std::vector<uint64_t>;

// A JSON object or array that grows by appending.
class Json {
  public:
    static Json object() { return Json('{', '}'); }
    static Json array() { return Json('[', ']'); }

    Json& add(uint64_t number);
    Json& add(std::string_view text);
    Json& add(const Json& nested);
    template <class Value>
    Json& add(std::string_view key, const Value& value) {
        add(key);
        text_ += ':';
        first_ = true;
        return add(value);
    }
    std::string text() const { return text_ + close_; }

  private:
    Json(char open, char close) : text_(1, open), close_(close) {}
    void separate();

    std::string text_;
    char close_;
    bool first_ = true;
};

std::string hex(const void* bytes, size_t size);

// Callers hold the layer's lock. Without a recorder, nothing is sent and every answer is empty.
void tell(const Json& message, const void* bytes = nullptr, size_t size = 0);
Numbers ask(const Json& message, const void* bytes = nullptr, size_t size = 0);

// Returns the first number of the answer, or 0.
uint64_t ask_number(const Json& message);

// Returns how many lines the program has printed.
uint64_t current_line();
