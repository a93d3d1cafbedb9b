// The calling side of a handoff. It is in C so that it can run before Go's runtime and the program's packages start.

#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "frames.h"

enum {
	OFFER_MILLISECONDS = 1000, // for the stack to take the command
	CANCEL_SECONDS = 60,       // for it to cancel a job
	MAX_INPUT = 65 << 20,      // more than a hook accepts
};

static int stack = -1;
static volatile sig_atomic_t failure = 125; // Airlock's own error; a hook's is 2
static char buffer[64 << 10];

static void fail(const char *message) {
	(void)!write(STDERR_FILENO, message, strlen(message));
	_exit(failure);
}

static void on_alarm(int unused) { fail("airlock: there was no answer in time; see 'airlock doctor'\n"); }

// on_interrupt looks to the stack as this process's end would, but leaves it the way to say what it canceled.
static void on_interrupt(int unused) {
	int saved = errno;
	unsigned left = alarm(0);
	alarm(left ? left : CANCEL_SECONDS);
	shutdown(stack, SHUT_WR);
	errno = saved;
}

static void catch(int number, void (*handler)(int)) {
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, number);
	signal(number, handler);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
}

// again reports whether a call that has just failed should be repeated, and waits until it can be.
static bool again(int fd, short event) {
	if (errno != EAGAIN) return errno == EINTR;
	poll(&(struct pollfd){fd, event, 0}, 1, -1);
	return true;
}

static ssize_t read_some(int fd, void *into, size_t size) {
	ssize_t n;
	while ((n = read(fd, into, size)) < 0 && again(fd, POLLIN)) {}
	return n;
}

static bool receive(void *into, size_t size) {
	for (ssize_t n; size > 0; into += n, size -= n)
		if ((n = read_some(stack, into, size)) <= 0) return false;
	return true;
}

static bool write_all(int fd, const char *data, size_t size) {
	while (size > 0) {
		ssize_t n = write(fd, data, size);
		if (n >= 0) data += n, size -= n;
		else if (!again(fd, POLLOUT)) return false;
	}
	return true;
}

static bool copy_output(int fd, size_t size) {
	for (size_t n; size > 0; size -= n) {
		n = size < sizeof buffer ? size : sizeof buffer;
		if (!receive(buffer, n)) return false;
		if (!write_all(fd, buffer, n)) {
			perror("airlock: write the command's output");
			_exit(failure);
		}
	}
	return true;
}

// keep_input lets the stack read standard input, and this process too if the command is left to it.
static bool keep_input(void) {
	int file = memfd_create("input", 0);
	if (file < 0) return false;
	ssize_t n = 0;
	for (size_t size = 0; size < MAX_INPUT && (n = read_some(STDIN_FILENO, buffer, sizeof buffer)) > 0 && write_all(file, buffer, n);) size += n, n = 0;
	if (n != 0 || lseek(file, 0, SEEK_SET) < 0 || dup2(file, STDIN_FILENO) < 0) fail("airlock: blocked the command, since its call cannot be read\n");
	close(file);
	return send(stack, "", 1, MSG_NOSIGNAL) == 1;
}

// dial finds the home as config.Home does. Only this user's stack will do.
static bool dial(void) {
	const char *home = getenv("AIRLOCK_HOME"), *below = "";
	if (!home || !*home) home = getenv("XDG_STATE_HOME"), below = "/airlock";
	if (*below && (!home || *home != '/')) home = getenv("HOME"), below = "/.local/state/airlock";
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	if (!home || strlen(home) + strlen(below) + sizeof "/" HANDOFF_SOCKET > sizeof address.sun_path) return false;
	strcpy(stpcpy(stpcpy(address.sun_path, home), below), "/" HANDOFF_SOCKET);
	stack = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct ucred owner;
	return stack > STDERR_FILENO && connect(stack, (struct sockaddr *)&address, sizeof address) == 0 &&
		getsockopt(stack, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){sizeof owner}) == 0 && owner.uid == geteuid();
}

// follow returns only if the stack has not taken the command.
static void follow(void) {
	bool taken = false;
	for (bool open = true; open;) {
		// From then on the stack's frames fail, so it cannot take a command that this process does too.
		if (!taken && poll(&(struct pollfd){stack, POLLIN, 0}, 1, OFFER_MILLISECONDS) <= 0) shutdown(stack, SHUT_RD);
		struct { uint32_t kind, value; } frame;
		if (!receive(&frame, sizeof frame)) break;
		switch (frame.kind) {
		case HANDOFF_INPUT:
			failure = 2;
			catch(SIGALRM, on_alarm);
			alarm(frame.value);
			open = keep_input();
			break;
		case HANDOFF_TAKE:
			taken = true;
			catch(SIGALRM, on_alarm);
			catch(SIGINT, on_interrupt);
			catch(SIGTERM, on_interrupt);
			break;
		case HANDOFF_EXIT:
			_exit(frame.value);
		default:
			open = copy_output(frame.kind, frame.value);
		}
	}
	if (taken) fail("airlock: the stack stopped during the command; 'airlock jobs' shows what became of it\n");
	alarm(0);
	signal(SIGALRM, SIG_DFL);
}

#ifdef __GLIBC__ // only it gives a constructor the arguments
__attribute__((constructor)) static void offer(int argc, char **argv) {
	if (argc < 2 || (strcmp(argv[1], "hook") != 0 && strcmp(argv[1], "run") != 0)) return;
	if (isatty(STDIN_FILENO) && isatty(STDERR_FILENO)) return; // a person may have to be asked
	if (dial()) follow();
	if (stack >= 0) close(stack);
}
#endif
