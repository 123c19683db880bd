/* A stand-in card that processes share through the file named by STANDIN_CARD.
 *
 * Its time is virtual. It moves only while every process with a context is waiting, for the card or in a
 * sleep, so results do not depend on how busy the machine is. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MIB (UINT64_C(1) << 20)
#define CARD_BYTES (16384 * MIB)
#define CARD_UUID "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
#define CONTEXT_BYTES (400 * MIB)
#define CARD_PROCESSES 32
#define CARD_EVENTS 1024

bool card_take(uint64_t bytes);
void card_give(uint64_t bytes);
uint64_t card_used(void);
/* Fills both arrays and returns their length. The PIDs are not the processes' own, as in a container. */
unsigned int card_processes(unsigned int *pids, uint64_t *bytes);
void card_count_contexts(int change);

/* Each process has one queue. The card serves the queues in turn, in slices of 2 ms. */
void card_run(int64_t duration_ns);
void card_record(int event);
/* When the event was reached, or 0 if it has not been yet. */
int64_t card_event_time(int event);
void card_drain(void);
/* The time for which this process's kernels have run. */
int64_t card_served(void);

int64_t card_now(void);
/* False if this process has no context, and so no part in virtual time. */
bool card_sleep(int64_t duration_ns);
