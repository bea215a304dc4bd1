// OpenSSL's own names on x86-64.
#define AES(function) aesni_##function

extern unsigned OPENSSL_ia32cap_P[4];

// With all that the CPU has, then without SHA and AVX-512, and then with nothing past SSE4.
static void with_fewer_extensions(void (*run)(void)) {
    run();
    OPENSSL_ia32cap_P[2] &= ~0xe0230000;
    run();
    OPENSSL_ia32cap_P[2] = OPENSSL_ia32cap_P[3] = 0;
    OPENSSL_ia32cap_P[1] &= ~(1 << 28);
    run();
}
