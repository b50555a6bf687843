/* Each of these programs prints, waits at a gate with its state in memory, and prints more. */
#include <stdio.h>
#include <unistd.h>

static char composite[2000000];

int main(int argc, char **argv) {
    FILE *table = fopen("sieve.table", "w");
    for (long n = 2, found = 0; n < sizeof composite; n++) {
        if (n == 1000000) {
            puts("at the gate");
            fflush(stdout);
            while (access(argv[1], F_OK)) usleep(20000);
        }
        if (composite[n]) continue;
        for (long multiple = n * n; multiple < sizeof composite; multiple += n) composite[multiple] = 1;
        if (++found % 100 == 0) fprintf(table, "%ld\n", n);
        if (found % 20000 == 0) printf("prime %ld is %ld\n", found, n);
    }
    return fclose(table);
}
