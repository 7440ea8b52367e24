#include "util/random.h"

#include <string.h>
#include <sys/random.h>

static _Thread_local uint64_t state[2];

static uint64_t rotate(uint64_t bits, int by)
{
    return bits << by | bits >> (64 - by);
}

/* xoroshiro128++ */
uint64_t pg_random(void)
{
    if (!(state[0] | state[1]) && getrandom(state, sizeof state, 0) != sizeof state)
        pg_fatal("the kernel gave no random bytes");

    uint64_t result = rotate(state[0] + state[1], 17) + state[0];
    uint64_t mixed = state[0] ^ state[1];
    state[0] = rotate(state[0], 49) ^ mixed ^ mixed << 21;
    state[1] = rotate(mixed, 28);
    return result;
}

/* Eight digits at once: each nibble is spread to a byte, and those over 9 are moved up to 'a'. */
static void write_hex(char out[8], uint32_t bits)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t word = bits;

    word = (word | word << 16) & UINT64_C(0x0000FFFF0000FFFF);
    word = (word | word << 8) & UINT64_C(0x00FF00FF00FF00FF);
    word = (word | word << 4) & 15 * ones;
    word += '0' * ones + ((word + 6 * ones) >> 4 & ones) * ('a' - '0' - 10);
    memcpy(out, &word, sizeof word);
}

void pg_random_uuid(char out[PG_UUID_LEN])
{
    uint64_t high = pg_random(), low = pg_random();
    char middle[16];

    write_hex(out, (uint32_t)(high >> 32));
    write_hex(middle, (uint32_t)high);
    write_hex(middle + 8, (uint32_t)(low >> 32));
    write_hex(out + 28, (uint32_t)low);
    for (size_t group = 0; group < 4; group++) {
        out[8 + 5 * group] = '-';
        memcpy(out + 9 + 5 * group, middle + 4 * group, 4);
    }
    out[14] = '4';
    out[19] = "89ab"[pg_random() & 3];
}
