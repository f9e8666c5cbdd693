package config

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Relay is the JetStream stream that stands between the slot and the archive.
type Relay struct {
	NATS // with no URL: a server inside pgsilt
	// Replicas is at least 3 unless Synced vouches that the server syncs before it acknowledges.
	Replicas int
	Synced   bool
	MaxSize  uint64
	// Keep is how long messages that every archive has are kept for replay.
	Keep time.Duration
	// Follow names the pipeline that fills the stream, if that is another.
	Follow string
}

func (r *reader) relay(block node) *Relay {
	relay, embedded := &Relay{MaxSize: 8e9, Keep: 24 * time.Hour}, false
	before, keys := len(r.problems), r.natsKeys(&relay.NATS)
	maps.Copy(keys, fields{
		"embedded": func(n node) { embedded = r.boolean(n) },
		"replicas": func(n node) { relay.Replicas = r.integer(n, 1, 5) },
		"synced":   func(n node) { relay.Synced = r.boolean(n) },
		"max_size": func(n node) { relay.MaxSize = r.size(n, 16<<20) },
		"keep":     func(n node) { relay.Keep = r.duration(n, 0, longest) },
		"follow":   func(n node) { relay.Follow = r.pipeline(n) },
	})
	r.mapping(block, keys)
	switch {
	case len(r.problems) > before:
	case embedded == (relay.URL != ""):
		r.fail(block, "relay needs either url or `embedded: true`", "keep exactly one of them")
	case embedded && (relay.Replicas > 1 || cmp.Or(relay.Follow, relay.Credentials, relay.NKey, relay.CA, relay.Cert) != ""):
		r.fail(block, "replicas, follow, credentials, nkey and tls are for a NATS server of your own", "remove them, or replace embedded with url")
	case !embedded && !relay.Synced && relay.Replicas != 0 && relay.Replicas < 3:
		r.fail(block, "with fewer than 3 replicas NATS can lose what it has acknowledged, unless it syncs first", SyncFix)
	}
	if relay.Synced = relay.Synced || embedded; relay.Synced {
		relay.Replicas = cmp.Or(relay.Replicas, 1)
	}
	relay.Replicas = cmp.Or(relay.Replicas, 3)
	return relay
}

// SyncFix says how a NATS server comes to be trusted.
const SyncFix = "use a cluster of three servers; or set `sync_interval: always` in the server's jetstream block, and say so with `synced: true` under relay"

func (r *reader) checkRelay(block node, c *Config) {
	c.Relay.Stream = cmp.Or(c.Relay.Stream, "pgsilt_"+c.Log())
	switch {
	case !c.Follows():
	case c.Relay.Follow == c.Name:
		r.fail(block, "follow names this pipeline itself", "give the second archive another `name:`")
	case slices.ContainsFunc(c.Tables, func(t Table) bool { return t.Retention != nil }):
		r.fail(block, "a pipeline that follows another cannot remove rows", "remove its retention blocks, and list their children as tables")
	case c.MaxWALHeld != 0:
		r.fail(block, "a pipeline that follows another has no slot to give up", "set max_wal_held in the config of "+c.Relay.Follow)
	}
}
