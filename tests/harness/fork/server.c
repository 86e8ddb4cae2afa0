/* A fork that builds in a second: it runs the real llama-server, with the fault that commit.h asks for. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commit.h"

int main(int argc, char **argv) {
    char *args[argc + 16], line[4096];
    int count = 0, output[2], status = 0, requests = 0;
    args[count++] = REAL;
#ifdef GARBAGE
    args[count++] = "--rope-freq-base", args[count++] = "1";
#endif
    for (int at = 1; at < argc; at++) {
#ifdef DROPS
        if (!strcmp(argv[at], DROPS) || !strcmp(argv[at - 1], DROPS)) continue;
#endif
        args[count++] = argv[at];
#ifdef DOES_NOT_KNOW
        if (!strcmp(argv[at], DOES_NOT_KNOW) && strcmp(argv[argc - 1], "--version"))
            return fputs("error loading model: unknown model architecture: 'modern'\n", stderr), 1;
#endif
#ifdef LACKS
        if (!strcmp(argv[at], LACKS)) return fprintf(stderr, "error: invalid argument: %s\n", LACKS), 1;
#endif
    }
#ifdef ADDS
    for (char **word = (char *[]){ADDS, NULL}; *word; word++) args[count++] = *word;
#endif
    args[count] = NULL;
#if defined(CRASHES_AT) || defined(SLOW)
    if (pipe(output)) return 1;
    pid_t child = fork();
    if (child) {
        close(output[1]);
#ifdef SLOW
        while (!waitpid(child, &status, WNOHANG))
            kill(child, SIGSTOP), usleep(12000), kill(child, SIGCONT), usleep(4000);
#else
        for (FILE *log = fdopen(output[0], "r"); fgets(line, sizeof line, log); fputs(line, stderr))
            if (strstr(line, "processing task") && ++requests == CRASHES_AT) return kill(child, SIGKILL), 139;
        waitpid(child, &status, 0);
#endif
        return WEXITSTATUS(status);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#ifdef CRASHES_AT
    dup2(output[1], 2);
#endif
#endif
    return execv(REAL, args);
}
