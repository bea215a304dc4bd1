// Spends its time in the hand-written assembly of OpenSSL, which has odd CFI, or of GMP, which has
// none.
// build assembly: gcc -O2 $SOURCE -o $OUTPUT -lcrypto -lgmp

#include <gmp.h>
#include <openssl/bn.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "spin.h"

static unsigned char block[1 << 18];
static unsigned long last_factor = 100000;

FRAME void digest(void) {
    EVP_Digest(block, sizeof(block), block, NULL, EVP_sha512(), NULL);
    EVP_Digest(block, sizeof(block), block, NULL, EVP_sha1(), NULL);
    STAY();
}

FRAME void encipher(void) {
    const EVP_CIPHER *ciphers[] = {EVP_aes_128_gcm(), EVP_aes_128_ctr(), EVP_chacha20_poly1305()};
    for (int index = 0, size; index < 3; index++) {
        EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
        EVP_EncryptInit(context, ciphers[index], block, block);
        EVP_EncryptUpdate(context, block, &size, block, sizeof(block));
        EVP_CIPHER_CTX_free(context);
    }
}

FRAME void exponentiate(void) {
    BN_CTX *context = BN_CTX_new();
    BIGNUM *modulus = BN_get_rfc3526_prime_2048(NULL), *number = BN_bin2bn(block, 255, NULL);
    BN_mod_exp_mont_consttime(number, number, modulus, modulus, context, NULL);
    BN_free(number);
    BN_free(modulus);
    BN_CTX_free(context);
    STAY();
}

FRAME void factorial(void) {
    mpz_t number;
    mpz_init(number);
    mpz_fac_ui(number, last_factor);
    mpz_clear(number);
}

FRAME void repeat(void (*work)(void), double seconds) {
    double end = seconds_of(CLOCK_THREAD_CPUTIME_ID) + seconds;
    while (seconds_of(CLOCK_THREAD_CPUTIME_ID) < end)
        work();
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "gmp")) {
        if (count > 2)
            last_factor = atol(words[2]);
        repeat(factorial, 1);
    } else {
        repeat(digest, 0.2);
        repeat(encipher, 0.2);
        repeat(exponentiate, 0.2);
    }
    return 0;
}
