/* Where in the table a peer's entry lies. Numbers are never reused, so a server's table would grow
 * for ever. Instead, the entries of peers that have gone are dropped, and the others move up. */
#include "session/table.h"

uint32_t sessions_places(const struct sessions *all)
{
    return all->count - all->dropped;
}

weft_peer sessions_number_at(const struct sessions *all, uint32_t place)
{
    return place < all->kept ? all->kept_numbers[place] : place + all->dropped;
}

uint32_t sessions_place_of(const struct sessions *all, weft_peer number)
{
    if (number >= all->kept + all->dropped)
        return MIN(number, all->count) - all->dropped;
    uint32_t low = 0;
    for (uint32_t high = all->kept; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (all->kept_numbers[middle] < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low < all->kept && all->kept_numbers[low] == number ? low : sessions_places(all);
}

void places_release(struct sessions *all)
{
    pool_release(&all->base->pool, all->kept_numbers, (all->kept + 1) * sizeof *all->kept_numbers);
}

/* Only if most have gone, so that a job's peers stay in place. */
void places_compact(struct sessions *all)
{
    const uint32_t places = sessions_places(all);
    uint32_t kept = 0;
    for (uint32_t place = 0; place < places; place++)
        kept += all->table[place].state != ENTRY_GONE;
    weft_peer *const numbers =
        kept < places / 2 ? pool_allocate(&all->base->pool, (kept + 1) * sizeof *numbers) : NULL;
    if (!numbers)
        return;
    all->in_place = 0;
    for (uint32_t from = 0, to = 0; to < kept; from++) {
        if (all->table[from].state == ENTRY_GONE)
            continue;
        numbers[to] = sessions_number_at(all, from);
        all->in_place += numbers[to] == to;
        all->table[to++] = all->table[from];
    }
    places_release(all);
    all->kept_numbers = numbers;
    all->kept = kept;
    all->dropped = all->count - kept;
}
