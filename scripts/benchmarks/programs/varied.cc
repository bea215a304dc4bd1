// Works as steady.c does, in the C++ library's regular expressions, sorting and trees. Their code
// is in headers, so it is built with or without frame pointers along with this file.

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <map>
#include <random>
#include <regex>
#include <string>
#include <unistd.h>
#include <vector>

static std::mt19937 dice;

static std::string word() {
    std::string made(2 + dice() % 9, 'a');
    for (char &letter : made)
        letter += dice() % 26;
    return made;
}

static size_t one_round() {
    std::regex address("([a-z]+)\\.([a-z]+)@(" + word() + "|[a-z]+)\\.(com|org)");
    std::map<std::string, int> counts;
    std::vector<std::string> lines;
    for (int count = 0; count < 200; count++) {
        lines.push_back(word() + "." + word() + "@" + word() + ".org");
        if (std::smatch parts; std::regex_match(lines.back(), parts, address))
            counts[parts[1]]++;
    }
    std::stable_sort(lines.begin(), lines.end());
    return counts.size();
}

int main() {
    setlinebuf(stdout);
    printf("%d\n", getpid());
    for (double seconds; scanf("%lf", &seconds) == 1; puts("done")) {
        for (clock_t end = clock() + seconds * CLOCKS_PER_SEC; clock() < end;)
            one_round();
    }
}
