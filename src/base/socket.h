/* socket.h: addresses of Unix sockets with abstract names, which leave no file. */
#ifndef SL_BASE_SOCKET_H
#define SL_BASE_SOCKET_H

#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

static inline socklen_t sl_abstract_address(const char *name, struct sockaddr_un *address)
{
	const size_t length = strnlen(name, sizeof(address->sun_path) - 1);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(address->sun_path + 1, name, length);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

#endif
