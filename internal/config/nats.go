package config

import (
	"maps"
	"regexp"
	"time"
)

// NATS is a JetStream stream, and how to reach it.
type NATS struct {
	URL, Stream string
	// The rest are files.
	Credentials, NKey, CA, Cert, Key string
}

var streamName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,100}$`)

func (r *reader) token(n node) string {
	text := r.text(n)
	if !streamName.MatchString(text) {
		r.invalid(n, text, "use at most 100 letters, digits, hyphens and underscores")
	}
	return text
}

func (r *reader) natsKeys(c *NATS) fields {
	file := func(into *string) func(node) { return func(n node) { *into = r.beside(r.text(n)) } }
	return fields{
		"url":         func(n node) { c.URL = r.address(n) },
		"stream":      func(n node) { c.Stream = r.token(n) },
		"credentials": file(&c.Credentials),
		"nkey":        file(&c.NKey),
		"tls": func(n node) {
			if r.mapping(n, fields{"ca": file(&c.CA), "cert": file(&c.Cert), "key": file(&c.Key)}); (c.Cert == "") != (c.Key == "") {
				r.fail(n, "tls has only one of cert and key", "give both, or neither")
			}
		},
	}
}

// Publish is the stream that gets the feed as events.
type Publish struct {
	NATS
	// Subject is the first token of every subject.
	Subject string
	// Tables is empty for all of them.
	Tables []string
	// Snapshot has a table's events begin with its rows.
	Snapshot bool
	// The rest apply when pgsilt creates the stream. A MaxSize of zero is none.
	Replicas int
	MaxSize  uint64
	Keep     time.Duration
}

func (r *reader) publish(block node) *Publish {
	p := &Publish{Subject: "pgsilt", Snapshot: true, Replicas: 1, Keep: 7 * 24 * time.Hour}
	keys := r.natsKeys(&p.NATS)
	if block.scalar() {
		keys["url"](block)
		return p
	}
	maps.Copy(keys, fields{
		"subject":  func(n node) { p.Subject = r.token(n) },
		"tables":   func(n node) { p.Tables = r.texts(n) },
		"snapshot": func(n node) { p.Snapshot = r.boolean(n) },
		"replicas": func(n node) { p.Replicas = r.integer(n, 1, 5) },
		"max_size": func(n node) { p.MaxSize = r.size(n, 16<<20) },
		"keep":     func(n node) { p.Keep = r.duration(n, 2*time.Minute, longest) },
	})
	r.mapping(block, keys, "url")
	return p
}
