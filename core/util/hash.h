/* Hashes whose values never change between versions or machines. */
#pragma once

#include "util/str.h"

#define PG_SHA256_LEN 32
#define PG_UUID_BYTES 16

uint64_t pg_hash_xxh64(pg_str text, uint64_t seed);

/* The first 8 bytes of the MD5 digest, big-endian, so that it sorts as the digest does. */
uint64_t pg_hash_md5_prefix(pg_str text);

void pg_hash_sha256(pg_str text, unsigned char digest[PG_SHA256_LEN]);

/* RFC 9562's version 5, in the DNS namespace. */
void pg_hash_uuid5(pg_str name, unsigned char uuid[PG_UUID_BYTES]);

/* Takes a time that depends on the lengths alone. */
bool pg_hash_equal(pg_str a, pg_str b);
