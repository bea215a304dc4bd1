// OpenSSL's own names on arm64.
#define AES(function) aes_v8_##function

extern unsigned OPENSSL_armcap_P;

// With all that the CPU has, then with NEON alone, and then with none.
static void with_fewer_extensions(void (*run)(void)) {
    run();
    OPENSSL_armcap_P = 1;
    run();
    OPENSSL_armcap_P = 0;
    run();
}
