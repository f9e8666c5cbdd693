package config

import (
	"cmp"
	"net"
	"regexp"
	"strconv"
	"strings"
)

// Listen is where `run` serves the API, the console and the metrics.
type Listen struct {
	Address string
	// A token that is empty is generated.
	OperatorToken, ReadToken string
	Cert, Key                string
}

const defaultPort = "8344"

func (r *reader) listen(block node) *Listen {
	l, plain, before := &Listen{Address: "127.0.0.1:" + defaultPort}, false, len(r.problems)
	if block.scalar() {
		switch strings.ToLower(r.text(block)) {
		case "false", "no", "off":
			return nil
		case "true", "yes", "on":
		default:
			l.Address = r.hostPort(block)
		}
	} else {
		r.mapping(block, fields{
			"address":        func(n node) { l.Address = r.hostPort(n) },
			"operator_token": func(n node) { l.OperatorToken = r.secret(n) },
			"read_token":     func(n node) { l.ReadToken = r.secret(n) },
			"allow_plain":    func(n node) { plain = r.boolean(n) },
			"tls": func(n node) {
				r.mapping(n, fields{"cert": func(n node) { l.Cert = r.beside(r.text(n)) }, "key": func(n node) { l.Key = r.beside(r.text(n)) }}, "cert", "key")
			},
		})
	}
	switch host, _, _ := net.SplitHostPort(l.Address); {
	case len(r.problems) > before:
	case l.ReadToken != "" && l.ReadToken == l.OperatorToken:
		r.fail(block, "read_token is the same as operator_token", "give each its own")
	case l.Cert == "" && !plain && host != "localhost" && !net.ParseIP(host).IsLoopback():
		r.fail(block, "listen would send its tokens over the network in the clear", "add `tls: {cert: FILE, key: FILE}`; or, behind a proxy that has TLS, `allow_plain: true`")
	}
	return l
}

// hostPort reads an address. One with no host is on loopback.
func (r *reader) hostPort(n node) string {
	text := strings.ToLower(r.text(n))
	host, port, err := net.SplitHostPort(text)
	if !strings.Contains(text, ":") {
		host, port, err = "", text, nil
	}
	if number, unread := strconv.ParseUint(port, 10, 16); err != nil || unread != nil || number == 0 {
		r.invalid(n, text, "write a port, or host:port, such as 127.0.0.1:"+defaultPort)
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port)
}

var secret = regexp.MustCompile(`^[!-~]{16,200}$`)

func (r *reader) secret(n node) string {
	text := r.text(n)
	if text != "" && !secret.MatchString(text) {
		r.fail(n, n.key+" is too easy to guess, or cannot go in a header", "use 16 to 200 letters, digits and signs; or remove it to have one generated")
	}
	return text
}
