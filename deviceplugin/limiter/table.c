/* Open addressing with linear probing, at most half full. */
#include "table.h"
#include <stdlib.h>

static struct entry *place_for(const struct table *table, uint64_t key) {
    size_t mask = table->capacity - 1, index = scramble(key) & mask;
    while (table->entries[index].key && table->entries[index].key != key)
        index = (index + 1) & mask;
    return &table->entries[index];
}

struct entry *table_find(const struct table *table, uint64_t key) {
    struct entry *entry = table->count ? place_for(table, key) : NULL;
    return entry && entry->key ? entry : NULL;
}

static bool grow(struct table *table) {
    struct table larger = {.capacity = table->capacity ? 2 * table->capacity : 64, .count = table->count};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t index = 0; index < table->capacity; index++)
        if (table->entries[index].key)
            *place_for(&larger, table->entries[index].key) = table->entries[index];
    free(table->entries);
    *table = larger;
    return true;
}

bool table_put(struct table *table, struct entry entry) {
    if (!entry.key || (2 * table->count >= table->capacity && !grow(table)))
        return false;
    struct entry *place = place_for(table, entry.key);
    table->count += !place->key;
    *place = entry;
    return true;
}

void table_remove(struct table *table, struct entry *entry) {
    size_t mask = table->capacity - 1;
    entry->key = 0;
    table->count--;
    /* The entries behind it may have probed past this place: put them in again. */
    for (size_t index = (size_t)(entry - table->entries + 1) & mask; table->entries[index].key;
         index = (index + 1) & mask) {
        struct entry moved = table->entries[index];
        table->entries[index].key = 0;
        *place_for(table, moved.key) = moved;
    }
}
