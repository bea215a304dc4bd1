#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "trap.h"

namespace shop {
namespace {
struct Till {
    static inline __attribute__((always_inline)) void ring(int) { __asm__ volatile(TRAP); }
};
} // namespace

template <class T> __attribute__((noipa)) long total(const std::vector<T> &items) {
    auto each = [](int item) __attribute__((always_inline)) { Till::ring(item); };
    each(1);
    return items.size();
}
} // namespace shop

int main(int count, char **arguments) {
    std::vector<std::string> words(arguments, arguments + count);
    std::stable_sort(words.begin(), words.end());
    std::map<std::string, int> ordered;
    std::unordered_map<std::string, std::deque<int>> places;
    std::function<void(const std::string &)> add = [&](const std::string &word) {
        places[word].push_front(ordered[word]++);
    };
    std::for_each(words.begin(), words.end(), add);
    std::sort(places["a"].begin(), places["a"].end(), std::greater<>());
    return shop::total(words) + ordered.erase("b");
}
