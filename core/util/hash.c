#include "util/hash.h"

/* The direct digest calls of OpenSSL 1.1. Through EVP, version 3 allocates and locks for each. */
#define OPENSSL_API_COMPAT 0x10100000L

#include <endian.h>
#include <openssl/crypto.h>
#include <openssl/md5.h>
#include <openssl/sha.h>
#include <xxhash.h>

uint64_t pg_hash_xxh64(pg_str text, uint64_t seed)
{
    return XXH64(text.ptr, text.len, seed);
}

uint64_t pg_hash_md5_prefix(pg_str text)
{
    unsigned char digest[MD5_DIGEST_LENGTH];
    uint64_t prefix;
    MD5_CTX state;

    MD5_Init(&state);
    MD5_Update(&state, text.ptr, text.len);
    MD5_Final(digest, &state);
    memcpy(&prefix, digest, sizeof prefix);
    return be64toh(prefix);
}

void pg_hash_sha256(pg_str text, unsigned char digest[PG_SHA256_LEN])
{
    SHA256_CTX state;

    SHA256_Init(&state);
    SHA256_Update(&state, text.ptr, text.len);
    SHA256_Final(digest, &state);
}

void pg_hash_uuid5(pg_str name, unsigned char uuid[PG_UUID_BYTES])
{
    static const unsigned char dns[PG_UUID_BYTES] = {0x6b, 0xa7, 0xb8, 0x10, 0x9d, 0xad,
                                                     0x11, 0xd1, 0x80, 0xb4, 0x00, 0xc0,
                                                     0x4f, 0xd4, 0x30, 0xc8};
    unsigned char digest[SHA_DIGEST_LENGTH];
    SHA_CTX state;

    SHA1_Init(&state);
    SHA1_Update(&state, dns, sizeof dns);
    SHA1_Update(&state, name.ptr, name.len);
    SHA1_Final(digest, &state);
    memcpy(uuid, digest, PG_UUID_BYTES);
    uuid[6] = (uuid[6] & 0x0f) | 0x50; /* the version */
    uuid[8] = (uuid[8] & 0x3f) | 0x80; /* the variant */
}

bool pg_hash_equal(pg_str a, pg_str b)
{
    return a.len == b.len && CRYPTO_memcmp(a.ptr, b.ptr, a.len) == 0;
}
