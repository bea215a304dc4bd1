// OpenSSL's hand-written assembly, reached with as little set-up as can be.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/aes.h>
#include <openssl/camellia.h>
#include <openssl/md5.h>
#include <openssl/modes.h>
#include <openssl/rc4.h>
#include <openssl/sha.h>
#include <string.h>

#ifdef __aarch64__
#include "arch/aarch64/ciphers.h"
#else
#include "arch/x86_64/ciphers.h"
#endif

// The static library has these, which spare the millions of instructions that a provider takes.
void AES(set_encrypt_key)(const void *, int, AES_KEY *), AES(encrypt)(void);
void AES(ctr32_encrypt_blocks)(const void *, void *, size_t, const AES_KEY *, const void *);
void AES(xts_encrypt)(const void *, void *, size_t, const AES_KEY *, const AES_KEY *, void *);
void bn_mul_mont(void *, const void *, const void *, const void *modulus, const void *, int words);
void ChaCha20_ctr32(void *, const void *, size_t, const void *key, const void *counter);
void Poly1305_Init(void *, const void *key), Poly1305_Update(void *, const void *, size_t);

static unsigned char data[512], out[600], key[64], iv[16];

static void digests(void) {
    SHA_CTX sha1;
    SHA256_CTX sha256;
    SHA512_CTX sha512;
    MD5_CTX md5;
    SHA1_Init(&sha1), SHA1_Update(&sha1, data, 128);
    SHA256_Init(&sha256), SHA256_Update(&sha256, data, 128);
    SHA512_Init(&sha512), SHA512_Update(&sha512, data, 256);
    MD5_Init(&md5), MD5_Update(&md5, data, 64);
}

static void block_ciphers(void) {
    AES_KEY aes;
    CAMELLIA_KEY camellia;
    RC4_KEY rc4;
    AES_set_encrypt_key(key, 128, &aes), AES_cbc_encrypt(data, out, 512, &aes, iv, 1);
    Camellia_set_key(key, 128, &camellia), Camellia_cbc_encrypt(data, out, 64, &camellia, iv, 1);
    RC4_set_key(&rc4, 16, key), RC4(&rc4, 256, data, out);
}

static void montgomery(int words) {
    unsigned long left[8] = {3}, right[8] = {5}, modulus[8], inverse = 1;
    memset(modulus, 0xff, sizeof(modulus));
    bn_mul_mont(out, left, right, modulus, &inverse, words);
    bn_mul_mont(out, left, left, modulus, &inverse, words);
}

static void streams(void) {
    AES_KEY aes;
    long poly1305[64];
    AES(set_encrypt_key)(key, 128, &aes);
    AES(ctr32_encrypt_blocks)(data, out, 20, &aes, iv);
    AES(xts_encrypt)(data, out, 300, &aes, &aes, iv);
    CRYPTO_gcm128_encrypt(CRYPTO_gcm128_new(&aes, (block128_f)AES(encrypt)), data, out, 256);
    for (size_t size = 64; size <= sizeof(data); size *= 8)
        ChaCha20_ctr32(out, data, size, key, iv);
    Poly1305_Init(poly1305, key), Poly1305_Update(poly1305, data, sizeof(data));
}

static void everything(void) {
    digests(), streams();
    montgomery(5), montgomery(8);
}

int main(void) {
    block_ciphers();
    with_fewer_extensions(everything);
    return 0;
}
