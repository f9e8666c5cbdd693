// Package chaos is a seeded campaign of faults, under random writes, DDL and retention, against an independent record of commits.
//
// A seed fixes the faults, their order and their lengths, and the writer's choices. How they fall against each other is left to the machine.
package chaos

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pgsilt/pgsilt/testenv"
)

var (
	seed   = flag.Uint64("seed", 1, "what to draw the faults and the writes from")
	faults = flag.Int("faults", 24, "how many faults, shared among the layouts")
)

func TestMain(m *testing.M) { testenv.Main(m) }

const faultsPerRound = 25

func TestCampaign(t *testing.T) {
	for i, layout := range layouts {
		t.Run(layout.name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(*seed, uint64(i)))
			r := newRig(t, layout)
			w := newWork(r, rand.New(rand.NewPCG(*seed, uint64(100+i))))
			dealt := map[string]int{}
			for round, left := 1, (*faults+len(layouts)-1)/len(layouts); left > 0; round, left = round+1, left-faultsPerRound {
				// In the other rounds there must be no gap, or its repair could hide a loss.
				losesSlot := round%4 == 0
				stop := w.start()
				r.deal(random, min(left, faultsPerRound), losesSlot, dealt)
				w.awaitRemovals()
				stop()
				w.check(losesSlot)
				if round%4 == 3 || left <= faultsPerRound { // before each round that may have a gap, and at the end
					w.checkHistory()
				}
				t.Logf("round %d: %d commits, %d reads, %d alterations, %s drops, %s batches of deletes, %d gaps",
					round, w.record.commits, w.reads, w.alterations, w.removals("drop"), w.removals("delete"), w.gaps)
			}
			total := 0
			for _, name := range slices.Sorted(maps.Keys(dealt)) {
				total += dealt[name]
				t.Logf("%4d %s", dealt[name], name)
			}
			t.Logf("%d faults, nothing lost", total)
		})
	}
}

// deal injects faults in bursts. Within a burst each begins while the one before lasts, or is still being recovered from.
func (r *rig) deal(random *rand.Rand, count int, losesSlot bool, dealt map[string]int) {
	all := r.faults(losesSlot)
	for count > 0 {
		var active []fault
		for burst := min(1+random.IntN(5), count); burst > 0; burst, count = burst-1, count-1 {
			f := all[random.IntN(len(all))]
			length, overlaps, choice := time.Duration(random.ExpFloat64()*float64(300*time.Millisecond)), random.IntN(2) == 0, random.IntN(6)
			if f.long && random.IntN(6) == 0 { // enough for a standby to take over
				length += 10 * time.Second
			}
			if !overlaps || slices.ContainsFunc(active, func(other fault) bool { return other.target == f.target || other.exclusive || f.exclusive }) {
				r.heal(active)
				active = nil
			}
			name := fmt.Sprint(f.target, " ", f.name)
			r.note("%s for %s", name, length.Round(time.Millisecond))
			dealt[name]++
			f.mend = f.inject(choice)
			active = append(active, f)
			time.Sleep(length)
		}
		r.heal(active)
		r.awaitCurrent()
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond) // so that faults also meet a pipeline at ease, and removals
	}
}

func (r *rig) heal(active []fault) {
	for _, f := range slices.Backward(active) {
		f.mend()
	}
	r.revive()
}
