package chaos

import (
	"os"
	"slices"
	"syscall"

	"github.com/pgsilt/pgsilt/testenv"
)

type fault struct {
	target, name string
	// inject starts it. Choice picks among its variants.
	inject func(choice int) (mend func())
	mend   func()
	// long means that it is worth letting it last, and exclusive that it needs the servers to answer.
	long, exclusive bool
}

// pids lists a target's processes. Of pgsilt's it takes one.
func (r *rig) pids(target string, choice int) []int {
	switch target {
	case postgres:
		if pid := r.Server.PID(); pid != 0 {
			return append([]int{pid}, testenv.Children(pid, "")...)
		}
	case clickHouse:
		return testenv.Children(os.Getpid(), r.engineDir)
	case natsServer:
		return []int{r.nats.PID()}
	case pgsilt:
		r.mu.Lock()
		defer r.mu.Unlock()
		p := r.runs[choice%len(r.runs)]
		if choice == 5 && r.retaining != nil && !r.retaining.Exited() {
			p = r.retaining
		}
		if !p.Exited() {
			return []int{p.PID()}
		}
	}
	return nil
}

func signal(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // it may have exited
	}
}

func (r *rig) faults(losesSlot bool) (all []fault) {
	for _, target := range []string{pgsilt, pgsilt, postgres, clickHouse, natsServer} {
		if r.disks[target] == nil {
			continue
		}
		all = append(all,
			fault{target: target, name: "killed", inject: func(choice int) func() { return r.kill(target, choice) }},
			fault{target: target, name: "frozen", long: target == pgsilt, inject: func(choice int) func() {
				pids := r.pids(target, choice)
				signal(pids, syscall.SIGSTOP)
				return func() { signal(pids, syscall.SIGCONT) }
			}},
			fault{target: target, name: "out of disk", inject: func(choice int) func() { return r.exhaust(target, choice) }})
		if proxy := r.proxies[target]; proxy != nil {
			all = append(all,
				fault{target: target, name: "cut off", inject: func(int) func() { return proxy.Cut() }},
				fault{target: target, name: "cut off one way", inject: func(choice int) func() {
					return proxy.Poison("timeout", []string{"upstream", "downstream"}[choice%2], `{"timeout": 0}`)
				}})
		}
	}
	all = append(all, r.mistakes()...)
	if losesSlot {
		all = append(all, slices.Repeat([]fault{{target: postgres, name: "loses the slot", exclusive: true, inject: func(int) func() {
			r.insist(`SELECT count(pg_drop_replication_slot(slot_name))::text FROM (
				SELECT slot_name, pg_terminate_backend(active_pid, 1000) FROM pg_replication_slots WHERE NOT temporary OFFSET 0) s`)
			return func() {}
		}}}, 3)...)
	}
	return all
}

func (r *rig) kill(target string, choice int) (mend func()) {
	pids := r.pids(target, choice)
	signal(pids, syscall.SIGKILL)
	return func() {
		if target == natsServer {
			r.nats.Kill()
			r.nats.Start()
		}
		testenv.Eventually(r.t, "it to be gone", func() bool { return len(pids) == 0 || syscall.Kill(pids[0], 0) != nil })
	}
}

func (r *rig) exhaust(target string, choice int) (mend func()) {
	free := r.disks[target].fill(r.pids(target, choice))
	return func() {
		// After a failed write NATS takes no more until it is restarted.
		if free(); target == natsServer {
			r.kill(target, choice)()
		}
	}
}
