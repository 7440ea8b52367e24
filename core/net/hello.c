#include "net/hello.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define HANDSHAKE_RECORD 0x16
#define HEADER_SIZE 5
#define MAX_RECORD_SIZE (16 * PG_KIB)

static void wake_at(int fd, int bytes)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

pg_hello pg_hello_peek(int fd, uint16_t *awaited)
{
    unsigned char header[HEADER_SIZE];
    ssize_t count = recv(fd, header, sizeof header, MSG_PEEK);
    int present = 0;

    if (count <= 0)
        return count < 0 && (errno == EAGAIN || errno == EINTR) ? PG_HELLO_PENDING : PG_HELLO_GONE;
    if (header[0] != HANDSHAKE_RECORD)
        return PG_HELLO_PLAIN;
    size_t length = count == HEADER_SIZE ? (size_t)header[3] << 8 | header[4] : 0;
    int needed = HEADER_SIZE + (length <= MAX_RECORD_SIZE ? (int)length : 0);
    /* Readable with less than was awaited: the client has left, or the kernel is short of memory.
     */
    if (ioctl(fd, FIONREAD, &present) == 0 && present < needed && present >= *awaited) {
        *awaited = (uint16_t)needed;
        wake_at(fd, needed);
        return PG_HELLO_PENDING;
    }
    if (*awaited)
        wake_at(fd, 1);
    return PG_HELLO_READY;
}
