/* Each rank passes a megabyte to the next, and writes what it has learnt to the file rank-N. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define LENGTH (1 << 18)

int main(int argc, char **argv) {
    static int sent[LENGTH], received[LENGTH];
    int rank, size, sum;
    char name[32], host[256];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sent[LENGTH - 1] = rank;
    MPI_Sendrecv(sent, LENGTH, MPI_INT, (rank + 1) % size, 0, received, LENGTH, MPI_INT, (rank + size - 1) % size, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    gethostname(host, sizeof host);
    snprintf(name, sizeof name, "rank-%d", rank);
    FILE *file = fopen(name, "w");
    if (!file) MPI_Abort(MPI_COMM_WORLD, 1);
    fprintf(file, "size=%d sum=%d from=%d on %s\n", size, sum, received[LENGTH - 1], host);
    fclose(file);
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
    /* Its MPI_Finalize can hang over UCX's TCP: a rank in PMI's barrier no longer answers one that is disconnecting. */
    MPI_Barrier(MPI_COMM_WORLD);
    sleep(1);
    _exit(0);
#endif
    return MPI_Finalize();
}
