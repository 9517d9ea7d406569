/*
 * The ownership protocol, for one object and two shards of one partition each.
 *
 *   one_hook   No hook starts on the object while another process runs one, or has a hook's write on its way.
 *   settled    From any state, once faults stop, the object ends with the owner that it is assigned to.
 *
 * Terms:
 *
 *   held watch    an instance's watch of the objects that carry its partition's claim
 *   watch scope   an annotation on the Lease, which lists the kinds and namespaces where the holder may be working
 *   caretaker     the coordinator or a command, which removes stale claims and runs no hooks
 *   in doubt      said of a write that got no response, and so may still be persisted
 *   strip         someone other than the holder removes the claim, as `kubectl replace` does
 *   marker        the annotation that a release leaves on the object
 *   mutant        a variant of the protocol with one safeguard removed
 *
 * Nothing is counted, so a run may hold any number of faults. Three abstractions make that finite:
 *
 *   - `assign` gives any result at each call. That covers every Shard edit and relabel, and every lagging view of them.
 *   - A resourceVersion is only compared for equality. A write that carries an old one is a 409, so it is dropped as
 *     soon as the object changes. For the same reason a stale candidate, or a stale list of the caretaker's, needs no
 *     state of its own.
 *   - A write to a Lease is one step, since it tests the version or the term that it was decided on. One that is
 *     persisted with no response is that step followed by `lapse`.
 *
 * There are three searches. In `protocol` every fault can hit both shards. `protocol_in_depth` adds, for shard 0, the writes
 * of hooks and the watch scope. To keep the search small, shard 1 is one replica that keeps its Lease.
 * `protocol_with_strips` adds to that a claim that anyone may strip at any time, and hooks that cannot be cancelled.
 */

/* The runner reads this list. Each line gives a variant, the property that it must break, and what it changes. */
mtype = {
    take_without_swap,            /* one_hook: a Lease is taken without its resourceVersion */
    take_early,                   /* one_hook: a Lease expires before its holder's deadline */
    retake_in_doubt,              /* one_hook: a lapsed holder takes its Lease back with a handover in doubt */
    no_cancel,                    /* one_hook: hooks run on past the deadline */
    write_past_deadline,          /* one_hook: writes do not check the deadline */
    stale_list,                   /* one_hook: a new holder lists from a stale cache */
    claim_overwrites,             /* one_hook: a claimed object is claimed */
    claim_without_version,        /* one_hook: a claim carries no resourceVersion */
    claim_before_drop,            /* one_hook: an object is claimed again before the held watch drops it */
    hook_ignores_lease,           /* one_hook: a hook starts without a check of the Lease */
    hook_ignores_claim,           /* one_hook: a hook starts before the held watch shows the claim */
    hook_ignores_assign,          /* settled: a holder does not check that the object is still assigned to it */
    handover_ends_on_response,    /* one_hook: a handover ends on its response, before the held watch drops the object */
    handover_without_drain,       /* one_hook: a handover does not wait for the running hook */
    handover_without_version,     /* one_hook: a handover carries no resourceVersion */
    handover_abandoned,           /* one_hook: a handover that timed out is forgotten */
    refusal_in_doubt,             /* one_hook: a refusal ends a handover while an earlier try may still be persisted */
    refusal_without_read,         /* one_hook: a refusal ends a handover without reading the object */
    handover_not_retried,         /* settled: a handover is sent only once */
    free_without_drain,           /* one_hook: a Lease is freed or passed on while a hook runs */
    free_in_doubt,                /* one_hook: a Lease is freed or passed on with a handover in doubt */
    create_ignores_claims,        /* one_hook: no placeholder holder although the object carries the claim */
    create_ignores_memory,        /* one_hook: no placeholder holder although the creator saw the Lease before */
    caretaker_without_lease,      /* one_hook: the caretaker removes a claim without its Lease */
    caretaker_without_version,    /* one_hook: the caretaker's write carries no resourceVersion */
    caretaker_frees_in_doubt,     /* one_hook: the caretaker frees the Lease with its write in doubt */
    no_caretaker,                 /* settled: nobody removes a dead shard's claim */
    limit_slow_write,             /* one_hook: a write is delayed for longer than duration minus deadline */
    limit_blind_create,           /* one_hook: a new process recreates a Lease before the old holder notices */
    protocol_in_depth,            /* nothing: from here on, hooks write, and holders publish their watch scope */
    handover_before_writes,       /* one_hook: a handover does not wait for the hook's writes */
    free_before_writes,           /* one_hook: a Lease is freed or passed on while a hook's write can be persisted */
    retake_before_writes,         /* one_hook: a lapsed holder takes its Lease back while a hook's write can be persisted */
    watch_before_scope,           /* one_hook: a holder works in a namespace before it is in the watch scope */
    scope_narrowed_early,         /* one_hook: a namespace leaves the watch scope before the work there has ended */
    unleased_ignores_scope,       /* one_hook: the caretaker removes a claim, with no Lease, where the holder works */
    lease_read_first,             /* one_hook: the caretaker reads the Lease before the object */
    reading_never_expires,        /* one_hook: the caretaker acts on a reading of the Lease of any age */
    new_scope_is_trusted,         /* one_hook: a holder serves a claim that it finds in a namespace that is new to its watch scope */
    new_scope_not_in_doubt,       /* one_hook: a holder whose release is refused does not wait out the caretaker's write */
    free_keeps_scope,             /* one_hook: a freed Lease's watch scope has a namespace that its holder never listed */
    retake_trusts_scope,          /* one_hook: a lapsed holder trusts a watch scope that it has only just published */
    caretaker_drops_scope,        /* one_hook: the caretaker frees a Lease without the watch scope that it found */
    no_unleased_release,          /* settled: nobody removes a claim where a live holder does not watch */
    protocol_with_strips,         /* nothing: from here on, the claim can be stripped, and hooks can start threads */
    no_wait,                      /* one_hook: an edited object with no marker is claimed at once */
    wait_one_deadline,            /* one_hook: such an object is claimed after a renew deadline, not a whole duration */
    wait_not_restarted,           /* one_hook: the wait is counted from an earlier strip */
    wait_never_ends,              /* settled: an edited object with no marker is never claimed */
    marker_outlives_claim,        /* one_hook: a marker still shows a release after the next claim */
    no_put_back,                  /* one_hook: a holder cancels its hook, and does not put the claim back */
    put_back_twice,               /* one_hook: a claim is put back again before the watch has shown the first try */
    put_back_for_ever,            /* one_hook: a holder that cannot put the claim back keeps working */
    limit_refused_put_back,       /* one_hook: the claim cannot be put back, and a thread runs on */
    limit_slow_watch,             /* one_hook: a holder renews, and its watch does not show the strip in time */
    protocol
};

#ifndef VARIANT
#define VARIANT protocol
#endif
#define IS(variant) (VARIANT == variant)
#define IN_DEPTH (VARIANT <= protocol_in_depth && !IS(protocol)) /* Spin numbers the list from its end */
#define STRIPS (VARIANT <= protocol_with_strips && !IS(protocol))
#define DEEP(s) (IN_DEPTH && s == 0)
#define FAULTY(s) (!IN_DEPTH || s == 0)

/* Time, in ticks of 5 s. Each partition has its own clock, except where a strip makes one wait for the other. */
#define DURATION 3
#define DEADLINE 2
#define EXPIRY (IS(take_early) -> DEADLINE - 1 : DURATION)
#define DELAY (DURATION - DEADLINE + IS(limit_slow_write))
#define WAIT (IS(no_wait) -> 0 : (IS(wait_one_deadline) -> DEADLINE : DURATION + IS(wait_never_ends)))

/* Actors 0 and 1 are the replicas of shard 0, and 2 is the caretaker at its Lease. 3, 4 and 5 are those of shard 1. */
#define SHARDS 2
#define PER_SHARD 3
#define ACTORS (SHARDS * PER_SHARD)
#define SHARD(i) ((i) / PER_SHARD)
#define FIRST(s) ((s) * PER_SHARD)
#define CARETAKER(i) ((i) % PER_SHARD == PER_SHARD - 1)

#define NONE 255        /* no claim, or a free Lease */
#define DEAD_HOLDER 254 /* a holder that will never renew: a dead process, or the placeholder */
#define MISSING 253     /* no Lease */

typedef Flight { /* identical writes that have been sent and may still be persisted */
    byte copies;
    byte age;
    bit versioned
};

typedef Partition {
    byte holder = MISSING;
    byte age; /* since the Lease last changed. No observer can have waited longer than this */
    bit excluded; /* the Lease has a watch scope, which leaves out the object's namespace */
    Flight claiming;
    Flight releasing;
    Flight restoring; /* it tests the claim and the marker, and carries no resourceVersion */
    bit saw_released; /* the marker that it tests for */
    Flight writing; /* a hook's write */
    byte writer = NONE
};

typedef Actor {
    byte age;         /* since its last renewal */
    byte behind;      /* events that its held watch has yet to deliver. They alternate: added, dropped */
    bit good;         /* it believes that it holds the Lease */
    bit watching;     /* its informers and queue are alive */
    bit held;         /* its held cache shows the claim */
    bit running;      /* a hook is running */
    bit thread;       /* a thread is running. It ends by itself, or with the process when the Lease lapses */
    bit missing;      /* its held watch has dropped the object, and it is putting the claim back */
    bit tried;        /* it has sent the write that puts the claim back. A try that is refused counts as not sent */
    bit leaving;      /* it has begun a handover */
    bit sent;         /* it has sent the release, so only a refusal lets it serve the object again */
    bit doubt;        /* for all it knows, a write to remove the claim may still be persisted */
    byte unsure;      /* for how much longer that write may be a caretaker's */
    bit published;    /* it knows that its watch scope has the object's namespace */
    bit distrusts;    /* it does not trust a claim in that namespace, and has yet to list it */
    byte reading;     /* for how much longer a caretaker may act on its reading of the watch scope */
    bit newcomer = 1; /* it has never seen the Lease */
    bit saw_open;     /* only for take_without_swap */
    bit sent_once     /* only for handover_not_retried */
};

byte claim = NONE;
bit released = 1;  /* it is new, or has the marker of a release that no claim has followed. Only with STRIPS */
byte unclaimed_for; /* no observer can have waited longer than this */
byte react_within;  /* what is left of the renew deadline that followed the last strip */
bit once_claimed[SHARDS]; /* only for stale_list */
Partition partition[SHARDS];
Actor actor[ACTORS];

bool one_hook = true, settled = true;

/* One indivisible step, which does nothing unless its condition holds. Loop counters are reset, so that they add no states. */
byte k, n;
#define STEP(body) d_step { body; k = 0; n = 0 }

#define ME actor[i]
#define LEASE partition[SHARD(i)]
#define OURS (claim == SHARD(i))
#define EACH_ACTOR(v) for (v : 0 .. ACTORS - 1)
#define EACH_OF_SHARD(v, s) for (v : FIRST(s) .. FIRST(s) + PER_SHARD - 1)
#define WHEN(condition, action) if :: (condition) -> action :: else fi

/* ---- The API server ---- */

inline forget(flight) {
    flight.copies = 0; flight.age = 0; flight.versioned = 0
}

/* Of the writes that carry the same resourceVersion at most one is persisted, so one copy stands for all. */
inline send(flight, with_version) {
    flight.versioned = with_version;
    flight.copies = (flight.copies > 0 && !flight.versioned -> 2 : 1);
    flight.age = 0
}

inline consume(flight) {
    flight.copies--;
    WHEN(flight.copies == 0, forget(flight))
}

#define MAX_BEHIND 3

/* The object gets a new resourceVersion. Whoever had a write in doubt can now learn that it will not be persisted. */
inline store(value) {
    EACH_ACTOR(k) {
        WHEN(actor[k].watching && (claim == SHARD(k)) != (value == SHARD(k)), actor[k].behind++);
        /* Only a mutant's watch lags this far, and then it relists. The bound never limits the real protocol. */
        WHEN(actor[k].behind > MAX_BEHIND,
             assert(!IS(protocol) && !IS(protocol_in_depth)); actor[k].behind = actor[k].behind - 2);
        WHEN(partition[SHARD(k)].releasing.copies == 0 || partition[SHARD(k)].releasing.versioned, actor[k].doubt = 0);
        actor[k].unsure = 0;
        WHEN(!IS(lease_read_first), actor[k].reading = 0)
    };
    for (k : 0 .. SHARDS - 1) {
        WHEN(partition[k].claiming.versioned, forget(partition[k].claiming));
        WHEN(partition[k].releasing.versioned, forget(partition[k].releasing))
    };
    claim = value
}

inline store_claim(s) {
    store(s);
    WHEN(STRIPS, released = released && IS(marker_outlives_claim));
    WHEN(!IS(wait_not_restarted), unclaimed_for = 0);
    react_within = 0
}

/* `kubectl label` removes the claim alone. `kubectl replace` removes the marker too. */
inline strip(with_marker) {
    printf("someone strips the claim\n");
    WHEN(claim != NONE, react_within = DEADLINE);
    store(NONE);
    WHEN(with_marker, released = 0)
}

inline persist_put_back(s) {
    if
    :: partition[s].restoring.copies > 0 && claim == NONE && released == partition[s].saw_released ->
       printf("shard %d: the claim is back\n", s);
       consume(partition[s].restoring);
       store_claim(s)
    :: else
    fi
}

inline persist_claim(s) {
    if
    :: partition[s].claiming.copies > 0 ->
       printf("shard %d: the claim is persisted\n", s);
       once_claimed[s] = IS(stale_list);
       consume(partition[s].claiming);
       store_claim(s)
    :: else
    fi
}

inline persist_release(s) {
    if
    :: partition[s].releasing.copies > 0 ->
       printf("shard %d: the removal of the claim is persisted\n", s);
       consume(partition[s].releasing);
       EACH_OF_SHARD(k, s) { actor[k].doubt = 0 };
       store(NONE);
       released = 1
    :: else
    fi
}

inline persist_write(s) {
    if
    :: partition[s].writing.copies > 0 ->
       printf("shard %d: the hook's write is persisted\n", s);
       forget(partition[s].writing);
       partition[s].writer = NONE
    :: else
    fi
}

inline set_holder(s, who) {
    partition[s].holder = who;
    partition[s].age = 0;
    partition[s].excluded = 0;
    EACH_OF_SHARD(k, s) { WHEN(!actor[k].good, actor[k].distrusts = 0) };
    WHEN(who != MISSING, EACH_OF_SHARD(k, s) { actor[k].newcomer = 0 })
}

/* ---- Leases ---- */

inline stop_watching(i) {
    ME.watching = 0; ME.held = 0; ME.behind = 0; ME.leaving = 0; ME.sent = 0; ME.sent_once = 0; ME.missing = 0; ME.tried = 0
}

inline end_term(i) {
    ME.good = 0; ME.age = 0; ME.doubt = 0; ME.unsure = 0; ME.published = 0;
    stop_watching(i)
}

/* The first list. The holder releases a claim that it does not trust, and so has to claim the object again. */
inline list(i) {
    if
    :: ME.good && !ME.watching && !CARETAKER(i) && (ME.published || IS(watch_before_scope)) ->
       printf("actor %d lists\n", i);
       ME.watching = 1;
       ME.held = OURS;
       WHEN(IS(stale_list) && !OURS && once_claimed[SHARD(i)], ME.held = 1; ME.behind = 1);
       WHEN(ME.held && ME.distrusts && !IS(new_scope_is_trusted), ME.leaving = 1; ME.sent = 1);
       WHEN(ME.sent && !IS(new_scope_not_in_doubt), ME.doubt = 1; ME.unsure = DURATION);
       ME.distrusts = 0
    :: else
    fi
}

/* `in_scope` says whether the new holder's watch scope has the object's namespace. A caretaker publishes none. */
inline begin_term(i, in_scope) {
    ME.distrusts = LEASE.excluded || (LEASE.holder == i && ME.distrusts && !IS(retake_trusts_scope));
    ME.good = 1; ME.age = 0; ME.saw_open = 0;
    set_holder(SHARD(i), i);
    stop_watching(i);
    WHEN(!CARETAKER(i), ME.published = in_scope; LEASE.excluded = !ME.published; ME.distrusts = ME.distrusts || !ME.published);
    WHEN(!DEEP(SHARD(i)), list(i))
}

inline renew(i) {
    if
    :: ME.good && LEASE.holder == i ->
       printf("actor %d renews\n", i);
       ME.age = 0; LEASE.age = 0
    :: else
    fi
}

/* The watch scope is written with a renewal, so a Lease that has expired has had its scope for a whole duration. */
inline widen(i) {
    if
    :: ME.good && LEASE.holder == i && !CARETAKER(i) && !ME.published ->
       printf("actor %d adds the namespace to its watch scope\n", i);
       LEASE.excluded = 0; ME.published = 1;
       renew(i)
    :: else
    fi
}

#define WRITING (LEASE.writer == i)

/* A holder drops the namespace once it has no object there, or only a stopped one that it may not release. */
inline narrow(i) {
    if
    :: ME.published && (!ME.running && !WRITING || IS(scope_narrowed_early)) ->
       printf("actor %d takes the namespace out of its watch scope\n", i);
       stop_watching(i);
       ME.published = 0; ME.distrusts = 1;
       WHEN(LEASE.holder == i, LEASE.excluded = 1)
    :: else
    fi
}

/* A Lease that names us was passed to us, or is our own lapsed one. */
#define OPEN (LEASE.holder == NONE || LEASE.holder == i || (LEASE.holder != MISSING && LEASE.age >= EXPIRY))

inline take(i, in_scope) {
    if
    :: !ME.good && (OPEN || ME.saw_open) ->
       printf("actor %d takes the Lease\n", i);
       begin_term(i, in_scope)
    :: else
    fi
}

#define NOBODY_GOOD(s) (!actor[FIRST(s)].good && !actor[FIRST(s) + 1].good && !actor[FIRST(s) + 2].good)
#define QUIET (NOBODY_GOOD(SHARD(i)) && LEASE.writer == NONE)
/* The creator of a Lease looks for claims only in its own scope. */
#define IN_USE(in_scope) ((OURS && in_scope && !IS(create_ignores_claims)) || (!ME.newcomer && !IS(create_ignores_memory)))
/* An assumption, not a check that a process could make: see limit_blind_create. */
#define BLIND(in_scope) (ME.newcomer && !(OURS && in_scope) && !QUIET && !IS(limit_blind_create))

inline create(i, in_scope) {
    if
    :: !ME.good && LEASE.holder == MISSING && !BLIND(in_scope) ->
       if
       :: IN_USE(in_scope) ->
          printf("actor %d creates the Lease with a placeholder\n", i); set_holder(SHARD(i), DEAD_HOLDER)
       :: else -> printf("actor %d creates the Lease and holds it\n", i); begin_term(i, in_scope)
       fi
    :: else
    fi
}

/* The deadline passes, or the holder sees that its Lease is gone, or it chooses to let the Lease expire. */
inline lapse(i) {
    if
    :: ME.good ->
       printf("actor %d stops holding, and leaves the Lease as it is\n", i);
       /* With a write in doubt the holder must wait like everyone else, although the Lease still names it. */
       WHEN(ME.doubt && LEASE.holder == i && !IS(retake_in_doubt), LEASE.holder = DEAD_HOLDER);
       WHEN(WRITING && LEASE.holder == i && !IS(retake_before_writes), LEASE.holder = DEAD_HOLDER);
       ME.running = ME.running && IS(no_cancel); ME.thread = 0;
       ME.distrusts = ME.distrusts && LEASE.holder == i;
       if
       :: IS(hook_ignores_lease) || (IS(write_past_deadline) && ME.leaving) -> ME.good = 0; ME.age = 0; ME.doubt = 0
       :: else -> end_term(i)
       fi
    :: else
    fi
}

#define DRAINED ((!ME.running || IS(free_without_drain)) && (!WRITING || IS(free_before_writes)))
#define KEEPS_SCOPE (CARETAKER(i) -> IS(caretaker_drops_scope) : IS(free_keeps_scope))
#define CERTAIN (!ME.doubt || (CARETAKER(i) -> IS(caretaker_frees_in_doubt) : IS(free_in_doubt)))

/* On SIGTERM, or when asked. Anyone may have asked at any time, so the request itself needs no state. */
inline give_up(i, successor) {
    if
    :: ME.good && LEASE.holder == i && DRAINED && CERTAIN ->
       if
       :: successor == NONE -> printf("actor %d frees the Lease\n", i)
       :: else -> printf("actor %d passes the Lease to actor %d\n", i, successor)
       fi;
       /* The next holder starts at once, so the watch scope that is left has only what this holder trusts. */
       n = (KEEPS_SCOPE -> LEASE.excluded : ME.distrusts);
       end_term(i);
       set_holder(SHARD(i), successor);
       LEASE.excluded = n
    :: else
    fi
}

/* A process restarts under a new identity. The writes that it has sent are still in flight. */
inline crash(i) {
    printf("actor %d crashes\n", i);
    end_term(i);
    ME.running = 0; ME.thread = 0; ME.saw_open = 0; ME.distrusts = 0; ME.reading = 0;
    WHEN(WRITING, LEASE.writer = DEAD_HOLDER);
    ME.newcomer = LEASE.holder == MISSING;
    WHEN(LEASE.holder == i, LEASE.holder = DEAD_HOLDER)
}

/* A write that has not been persisted within DELAY never is. */
inline age_flight(flight) {
    WHEN(flight.copies > 0, flight.age++);
    WHEN(flight.age > DELAY, forget(flight))
}

inline tick(s) {
    printf("shard %d: 5 s pass\n", s);
    WHEN(partition[s].holder != NONE && partition[s].holder != MISSING && partition[s].age < DURATION && FAULTY(s),
         partition[s].age++);
    age_flight(partition[s].claiming);
    age_flight(partition[s].releasing);
    age_flight(partition[s].restoring);
    age_flight(partition[s].writing);
    WHEN(partition[s].writing.copies == 0, partition[s].writer = NONE);
    EACH_OF_SHARD(n, s) {
        WHEN(actor[n].reading > 0 && !IS(reading_never_expires), actor[n].reading--);
        WHEN(actor[n].unsure > 0, actor[n].unsure--);
        WHEN(actor[n].unsure == 0 && partition[s].releasing.copies == 0, actor[n].doubt = 0);
        WHEN(actor[n].good && FAULTY(s), actor[n].age++);
        WHEN(actor[n].age == DEADLINE, lapse(n))
    }
}

/* ---- An instance. `assigned` is whether its own view of the Shards assigns the object to it. ---- */

#define MAY_WRITE (ME.watching && (ME.good || IS(write_past_deadline)))
#define CANDIDATE (claim == NONE && (released || unclaimed_for >= WAIT) || (!OURS && IS(claim_overwrites)))

inline send_claim(i, assigned) {
    if
    :: MAY_WRITE && assigned && !ME.running && !ME.missing && CANDIDATE && (!ME.leaving || IS(claim_before_drop)) ->
       printf("actor %d sends a claim\n", i);
       send(LEASE.claiming, !IS(claim_without_version))
    :: else
    fi
}

inline drop(i) {
    ME.missing = 0; ME.tried = 0; ME.leaving = 0; ME.sent = 0; ME.sent_once = 0; ME.running = ME.thread
}

inline deliver(i) {
    if
    :: ME.behind > 0 ->
       ME.behind--;
       ME.held = !ME.held;
       if
       :: ME.held -> printf("actor %d: its held watch shows the claim\n", i); ME.missing = 0; ME.tried = 0
       :: else -> printf("actor %d: its held watch drops the object\n", i);
                  if
                  :: STRIPS && !ME.leaving && !IS(no_put_back) -> ME.missing = 1
                  :: else -> drop(i)
                  fi
       fi
    :: else
    fi
}

inline put_back(i) {
    if
    :: MAY_WRITE && ME.missing && (!ME.tried || IS(put_back_twice)) && claim == NONE ->
       printf("actor %d sends the claim to put it back\n", i);
       LEASE.saw_released = released; ME.tried = 1;
       send(LEASE.restoring, false)
    :: else
    fi
}

/* An assumption: if the claim cannot be put back, a thread does not outlast the wait of the other shards. */
inline stop_putting_back(i) {
    if
    :: ME.missing && (ME.tried || !ME.thread) ->
       printf("actor %d cannot put the claim back, and cancels its hook\n", i);
       ME.thread = ME.thread && IS(limit_refused_put_back);
       drop(i)
    :: else
    fi
}

/* An assumption: within one renew deadline of a strip, a holder that still renews has seen it, and keeps working only with the claim. */
inline react_in_time(i) {
    do
    :: ME.behind > 0 && !IS(limit_slow_watch) -> deliver(i)
    :: else -> break
    od;
    WHEN(ME.thread && !ME.tried, put_back(i); persist_put_back(SHARD(i)));
    WHEN(!OURS && !IS(put_back_for_ever), stop_putting_back(i))
}

inline tick_both() {
    tick(0); tick(1);
    WHEN(claim == NONE && !released && unclaimed_for < DURATION, unclaimed_for++);
    WHEN(react_within == 1, EACH_ACTOR(n) { react_in_time(n) });
    WHEN(react_within > 0, react_within--)
}

/* After a 410 the watch lists again, and never sees what came and went meanwhile. */
inline relist(i) {
    if
    :: ME.behind >= 2 ->
       printf("actor %d relists\n", i);
       ME.behind = ME.behind - 2
    :: else
    fi
}

#define MAY_START_HOOK(assigned) (ME.watching && (ME.good || IS(hook_ignores_lease)) && (ME.held || IS(hook_ignores_claim)) \
                   && (assigned || IS(hook_ignores_assign)) && !ME.leaving)

inline start_hook(i, assigned) {
    if
    :: !ME.running && MAY_START_HOOK(assigned) ->
       printf("actor %d starts a hook\n", i);
       EACH_ACTOR(k) { WHEN(actor[k].running, one_hook = false) };
       WHEN(partition[0].writer != NONE && partition[0].writer != i, one_hook = false);
       assert(one_hook);
       ME.running = 1
    :: else
    fi
}

inline start_thread(i) {
    if
    :: ME.running && !ME.thread ->
       printf("actor %d: its hook starts a thread\n", i);
       ME.thread = 1
    :: else
    fi
}

/* A hook's write carries no resourceVersion, and outlives a hook that is cancelled. */
inline send_write(i) {
    if
    :: ME.running && ME.good ->
       printf("actor %d: its hook sends a write\n", i);
       LEASE.writing.copies = 1; LEASE.writing.age = 0; LEASE.writer = i
    :: else
    fi
}

inline end_hook(i) {
    if
    :: ME.running ->
       printf("actor %d ends its hook\n", i);
       ME.running = 0; ME.thread = 0
    :: else
    fi
}

inline begin_handover(i, assigned) {
    if
    :: ME.held && !ME.leaving && !assigned && !IS(hook_ignores_assign) && (!ME.running || IS(handover_without_drain)) &&
       (!WRITING || IS(handover_before_writes)) ->
       printf("actor %d begins a handover\n", i);
       ME.leaving = 1
    :: else
    fi
}

/* The first try, or a retry after a fresh read. A try with a stale version changes nothing, so it is left out. */
inline send_handover(i) {
    if
    :: MAY_WRITE && ME.leaving && OURS && !ME.sent_once ->
       printf("actor %d sends the handover\n", i);
       ME.doubt = 1; ME.sent = 1;
       ME.sent_once = IS(handover_not_retried);
       send(LEASE.releasing, !IS(handover_without_version))
    :: else
    fi
}

/*
 * The object is assigned here again. A first try that is refused changes nothing, so it counts as not sent. A later
 * refusal says nothing of the earlier tries.
 */
#define NONE_IN_FLIGHT ((!ME.doubt || IS(refusal_in_doubt)) && (OURS || IS(refusal_without_read)))

inline cancel_handover(i) {
    if
    :: ME.leaving && (!ME.sent || NONE_IN_FLIGHT) ->
       printf("actor %d resumes work on the object\n", i);
       ME.leaving = 0; ME.sent = 0
    :: else
    fi
}

/* ---- The caretaker ---- */

/* The caretaker has read the object, and now reads the Lease. */
inline read_scope(i) {
    if
    :: CARETAKER(i) && (OURS || IS(lease_read_first)) && (LEASE.excluded || IS(unleased_ignores_scope)) ->
       printf("actor %d, the caretaker, reads the watch scope\n", i);
       ME.reading = DEADLINE
    :: else
    fi
}

inline remove_unleased(i) {
    if
    :: ME.reading > 0 && OURS && !IS(no_unleased_release) ->
       printf("actor %d, the caretaker, sends the removal of the claim with no Lease\n", i);
       send(LEASE.releasing, true)
    :: else
    fi
}

inline remove_claim(i, assigned) {
    if
    :: CARETAKER(i) && !IS(no_caretaker) && (ME.good || IS(caretaker_without_lease)) && OURS && !assigned ->
       printf("actor %d, the caretaker, sends the removal of the claim\n", i);
       ME.doubt = 1;
       send(LEASE.releasing, !IS(caretaker_without_version))
    :: else
    fi
}

/* ---- Every interleaving, with every fault ---- */

#define PRESENT(i) (FAULTY(SHARD(i)) || i == FIRST(1))
#define PEER(offset) (FIRST(SHARD(i)) + (i + offset) % PER_SHARD)

active [ACTORS] proctype Process() {
#define i _pid
    do
    :: STEP(FAULTY(SHARD(i)) -> take(i, true))
    :: STEP(PRESENT(i) -> create(i, true))
    :: STEP(renew(i))
    :: STEP(FAULTY(SHARD(i)) -> lapse(i))
    :: STEP(FAULTY(SHARD(i)) -> give_up(i, NONE))
    :: STEP(FAULTY(SHARD(i)) -> give_up(i, PEER(1)))
    :: STEP(FAULTY(SHARD(i)) -> give_up(i, PEER(2)))
    :: STEP(FAULTY(SHARD(i)) -> crash(i))
    :: STEP(send_claim(i, true))
    :: STEP(deliver(i))
    :: STEP(relist(i))
    :: STEP(start_hook(i, true))
    :: STEP(end_hook(i))
    :: STEP(begin_handover(i, false))
    :: STEP(send_handover(i))
    :: STEP(cancel_handover(i))
    :: STEP(remove_claim(i, false))
    :: STEP(DEEP(SHARD(i)) && !CARETAKER(i) -> take(i, false))
    :: STEP(DEEP(SHARD(i)) && !CARETAKER(i) -> create(i, false))
    :: STEP(DEEP(SHARD(i)) -> widen(i))
    :: STEP(DEEP(SHARD(i)) -> narrow(i))
    :: STEP(DEEP(SHARD(i)) -> list(i))
    :: STEP(DEEP(SHARD(i)) -> send_write(i))
    :: STEP(DEEP(SHARD(i)) -> read_scope(i))
    :: STEP(DEEP(SHARD(i)) -> remove_unleased(i))
    :: STEP(STRIPS -> start_thread(i))
    :: STEP(STRIPS -> put_back(i))
    :: STEP(STRIPS -> stop_putting_back(i))
    /* Steps that only a mutant takes. */
    :: STEP(IS(take_without_swap) && !ME.good && OPEN -> printf("actor %d sees that the Lease can be taken\n", i); ME.saw_open = 1)
    :: STEP(ME.leaving && (IS(handover_abandoned) && ME.doubt && OURS || IS(handover_ends_on_response) && !OURS) ->
            printf("actor %d lets hooks start again\n", i); ME.leaving = 0)
    od
#undef i
}

active [SHARDS] proctype Cluster() {
#define s (_pid - ACTORS)
    do
    :: STEP(!STRIPS -> tick(s))
    :: STEP(STRIPS && s == 0 -> tick_both())
    :: STEP(STRIPS && s == 0 -> strip(false))
    :: STEP(STRIPS && s == 0 -> strip(true))
    :: STEP(persist_put_back(s))
    :: STEP(persist_claim(s))
    :: STEP(persist_release(s))
    :: STEP(persist_write(s))
    :: STEP(FAULTY(s) -> printf("shard %d: its Lease is deleted\n", s); set_holder(s, MISSING))
    :: STEP(s == 0 -> printf("someone edits the object\n"); store(claim))
    od
#undef s
}

/* ---- Once faults stop ---- */

#ifdef SETTLE
#define ROUNDS 10

byte a, round;

/*
 * All views agree on `owner`, and the same steps run round-robin, a tick to a round. The other shard's replicas either
 * live, and then the caretaker stays out, or are `abandoned`: dead for good.
 */
#define ASSIGNED (SHARD(a) == owner)
#define IN_SCOPE (ASSIGNED || !DEEP(SHARD(a)))
#define ALIVE (PRESENT(a) && (CARETAKER(a) || ASSIGNED || !abandoned))
#define WANTS_LEASE (CARETAKER(a) -> abandoned && !ASSIGNED && claim == SHARD(a) : true)

inline settle(owner, abandoned) {
    printf("faults stop, and the object is assigned to shard %d\n", owner);
    EACH_ACTOR(a) { WHEN(PRESENT(a) && !ALIVE, crash(a)) };
    for (round : 1 .. ROUNDS) {
        EACH_ACTOR(a) {
            if
            :: ALIVE && WANTS_LEASE ->
                create(a, IN_SCOPE); take(a, IN_SCOPE); renew(a); WHEN(ASSIGNED, widen(a)); list(a); end_hook(a); deliver(a);
                put_back(a); send_claim(a, ASSIGNED); begin_handover(a, ASSIGNED); send_handover(a);
                remove_claim(a, ASSIGNED); start_hook(a, ASSIGNED)
            :: ALIVE && !WANTS_LEASE -> give_up(a, NONE); WHEN(!ASSIGNED, read_scope(a); remove_unleased(a))
            :: else
            fi
        };
        for (a : 0 .. SHARDS - 1) { persist_write(a); persist_release(a); persist_put_back(a); persist_claim(a) };
        if
        :: STRIPS -> tick_both()
        :: else -> tick(0); tick(1)
        fi
    };
    settled = claim == owner && (actor[FIRST(owner)].running || actor[FIRST(owner) + 1].running);
    assert(settled);
    a = 0; round = 0
}

/* Where the shards are alike, it is enough to make shard 0 the assigned owner. */
active proctype Recovery() {
    do
    :: STEP(settle(0, false))
    :: STEP(!IN_DEPTH -> settle(0, true))
    :: STEP(IN_DEPTH -> settle(1, false))
    :: STEP(IN_DEPTH -> settle(1, true))
    od
}
#endif
