// The C that app.py calls. It is built with no frame pointers.
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART static __attribute__((noinline))

// A newer libc's getrandom() would stay out of the kernel.
int read_random(void *block, int size) { return syscall(SYS_getrandom, block, size, 0) == size; }

APART uint32_t crc_of_byte(uint32_t crc) {
    for (int bit = 0; bit < 8; bit++)
        crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    return crc;
}

uint32_t checksum(const uint8_t *bytes, int size) {
    uint32_t crc = ~0u;
    for (int index = 0; index < size; index++)
        crc = crc_of_byte(crc ^ bytes[index]);
    return ~crc;
}

APART int partition(int *numbers, int count) {
    int pivot = numbers[count - 1], below = 0;
    for (int index = 0; index < count; index++) {
        int number = numbers[index];
        if (number <= pivot)
            numbers[index] = numbers[below], numbers[below++] = number;
    }
    return below - 1;
}

APART void sort(int *numbers, int count) {
    if (count < 2)
        return;
    int middle = partition(numbers, count);
    sort(numbers, middle);
    sort(numbers + middle + 1, count - middle - 1);
}

int median(int *numbers, int count) {
    sort(numbers, count);
    return numbers[count / 2];
}
