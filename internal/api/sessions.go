package api

import (
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"time"
)

const (
	sessionLength = 12 * time.Hour
	// maxSessions is how many sign-ins one token can have. One more ends its oldest.
	maxSessions = 1000
)

// sessions are the console's sign-ins, oldest first. A cookie only names one, so it is worth nothing once that has ended.
type sessions struct {
	mu   sync.Mutex
	open []session
}

type session struct {
	// id is the SHA-256 of the cookie, so the time that a search takes tells nothing about cookies.
	id [sha256.Size]byte
	// token is the one that was given. The session has its role, for as long as it has one.
	token string
	until time.Time
}

// begin returns the cookie of a new session.
func (s *sessions) begin(token string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.open = slices.DeleteFunc(s.open, func(one session) bool { return now.After(one.until) })
	var own []int
	for i, one := range s.open {
		if one.token == token {
			own = append(own, i)
		}
	}
	if len(own) >= maxSessions {
		s.open = slices.Delete(s.open, own[0], own[0]+1)
	}
	cookie := rand.Text()
	s.open = append(s.open, session{id: sha256.Sum256([]byte(cookie)), token: token, until: now.Add(sessionLength)})
	return cookie
}

func (s *sessions) tokenOf(cookie string) (token string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.open, namedBy(cookie))
	if i < 0 || time.Now().After(s.open[i].until) {
		return "", false
	}
	return s.open[i].token, true
}

func (s *sessions) end(cookie string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = slices.DeleteFunc(s.open, namedBy(cookie))
}

func namedBy(cookie string) func(session) bool {
	id := sha256.Sum256([]byte(cookie))
	return func(one session) bool { return one.id == id }
}
