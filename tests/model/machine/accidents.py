"""Rules for what befalls the daemons and their stored state."""

from tests.model.releases import MEMBERS, RELEASED_APPS
from tests.model.replicas import FAULTS, TARGETS, Fault
from tests.model.steps import either, one_of, rule
from tests.model.tree import APPS

_STORED = ("installation", "source", "removals", "app-member", *(f"app-{app}" for app in (*APPS, *RELEASED_APPS)))


class AccidentRules:
    @rule(3, kind=one_of(*FAULTS), target=one_of(*TARGETS), requests=one_of(1, 3, 7))
    def disturb_requests(self, kind, target, requests):
        self.replicas.faults.append(fault := Fault(kind, target, requests))
        return repr(fault)

    @rule()
    def cut_watches(self):
        for replica in self.replicas.all:
            replica.proxy.cut_watches()
        return "all"

    @rule()
    def lose_the_cache(self):
        (leader := self.world.leader()).lose_cache()
        return leader.name

    @rule()
    def cut_the_leader_off_from_its_lease(self):
        self.replicas.cut_off = leader = self.world.leader()
        return leader.name

    @rule(moment=one_of("after its next write", "now"))
    def kill_the_leader(self, moment):
        if (leader := self.world.leader()) is self.world.veteran:
            self.replicas.cut_off, leader = leader, self.replicas.all[1]
            moment = "after its next write"
        if moment == "now":
            leader.end()
        else:
            self.replicas.doomed = leader
        return f"{leader.name}, {moment}"

    @rule()
    def restart_the_leader(self):
        if (leader := self.world.leader()) is self.world.veteran:
            return None
        if self.replicas.doomed is leader:
            self.replicas.doomed = None
        leader.end(gently=True)
        return leader.name

    @rule(gently=either)
    def end_the_other_shard(self, gently):
        self.replicas.other_shard.end(gently=gently)
        return "gently" if gently else "killed"

    @rule(2, which=one_of(*_STORED))
    def lose_a_stored_object(self, which):
        """Only a daemon that has read the object can put it back, so no crash comes between the two."""
        if which == "app-member":
            steady = [name for name in MEMBERS if self.oracle.fleet.stays_put(name)]
            if not steady:
                return None
            which = f"app-{steady[0]}"
        self.world.wait_for_steady_leaders()
        if (lost := self.world.store.delete(f"gitopsd-{which}")) is None:
            return None
        self.world.wait_until(lambda: self.world.store.has(lost), f"state not restored: {lost} is still missing")
        self.oracle.seen["a stored object was put back"] += 1
        return lost

    @rule()
    def back_up(self):
        self.backup = self.world.store.read(), self.oracle.backed_up()
        return f"{len(self.backup[0])} objects"

    @rule(without=one_of(None, None, None, None, *APPS, *RELEASED_APPS))
    def restore_the_backup(self, without):
        """The backup may lack one App's inventory, which is then lost for good."""
        if self.backup is None:
            return None
        stored, memory = self.backup
        with self.replicas.halted(self.world.veteran):
            self.oracle.restored(memory, without, self.world.view())
            self.world.store.restore(stored)
            lost = without and self.world.store.delete(f"gitopsd-app-{without}-")
        return f"{len(stored)} objects, less {lost}"
