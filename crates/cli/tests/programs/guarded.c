// Reaches a guarded USDT probe 500 times at two sites, and says how often it was on. lld maps the
// semaphore's page twice.
// build guarded: gcc -O2 -fuse-ld=lld $SOURCE -o $OUTPUT
// build guarded-fixed: gcc -O2 -fuse-ld=lld -no-pie $SOURCE -o $OUTPUT
// build guarded-user: gcc -O2 -fuse-ld=lld -shared -fPIC $SOURCE -o $OUTPUT.so
// build guarded-user: gcc -o $OUTPUT $OUTPUT.so

#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>

__attribute__((section(".probes"),
               visibility("hidden"))) volatile unsigned short shop_sale_semaphore;

int main(void) {
    int seen = 0;
    for (int round = 0; round < 250; round++) {
        if (shop_sale_semaphore) {
            seen += 2;
            STAP_PROBE1(shop, sale, round);
            STAP_PROBE1(shop, sale, -round);
        }
    }
    printf("%d %d\n", seen, shop_sale_semaphore);
}
