// C++20's manglings, and functions with several variants. Each destructor runs 100 times.
// build modern-gcc: g++ -O2 -std=c++20 $SOURCE -o $OUTPUT
// build modern-clang: clang++-19 -O2 -std=c++20 $SOURCE -o $OUTPUT

#include <concepts>
#include <coroutine>
#include <type_traits>

#include "spin.h"

volatile int sink;

namespace shop {
struct Point {
    int x, y;
};
template <class T>
concept Small = sizeof(T) < 16;

template <std::integral T> FRAME void constrained(T) { spin(0.021); }
template <Small T> FRAME void own_concept(T) { spin(0.022); }
template <class T>
requires(sizeof(T) > 2) FRAME void required(T) { spin(0.023); }
template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0> FRAME void enabled(T) {
    spin(0.024);
}
template <auto N> FRAME void valued() { spin(0.025); }
FRAME void abbreviated(std::floating_point auto) { spin(0.026); }

struct Order {
    FRAME virtual ~Order() { sink = sink + 1; }
};

struct Task {
    struct promise_type {
        Task get_return_object() {
            return {std::coroutine_handle<promise_type>::from_promise(*this)};
        }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<> handle;
};
FRAME Task job() { co_return; }

// One overload passes its calls to the other, and their symbols differ as constructors' do.
struct Point2D {};
FRAME void draw(Point2D, long by) { sink = by; }
FRAME void draw(Point2D at, int by) { draw(at, long{by}); }
} // namespace shop

int main() {
    using namespace shop;
    constrained(1), own_concept(Point{}), required(1), enabled(1), valued<3>(), abbreviated(1.0);
    for (int round = 0; round < 50; round++) {
        Order local, *volatile owned = new Order;
        delete owned;
        job().handle.resume();
        draw({}, round);
    }
}
