package codec

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// parts renders the values inside a container one after another. After the
// first failure it does nothing.
type parts struct {
	text, wire []byte
	failed     bool
}

func (p *parts) write(text string) { p.text = append(p.text, text...) }

// next takes a value off the wire.
func (p *parts) next() []byte {
	value, rest, ok := schema.CutValue(p.wire)
	p.wire, p.failed = rest, p.failed || !ok
	return value
}

// value renders the next value, in quotes if it could be taken for punctuation or NULL.
func (p *parts) value(render renderer, null string) {
	value := p.next()
	if value == nil {
		p.write(null)
		return
	}
	text, ok := render(nil, value)
	p.failed = p.failed || !ok
	if len(text) > 0 && !bytes.ContainsAny(text, "\"\\{}[](),; \t\n\r\v\f") && !bytes.EqualFold(text, []byte("null")) {
		p.text = append(p.text, text...)
		return
	}
	p.quote(text)
}

func (p *parts) quote(text []byte) {
	p.write(`"`)
	for _, c := range text {
		if c == '"' || c == '\\' {
			p.write(`\`)
		}
		p.text = append(p.text, c)
	}
	p.write(`"`)
}

// list renders count items between brackets.
func (p *parts) list(brackets string, count int, item func(i int)) {
	p.write(brackets[:1])
	for i := 0; i < count && !p.failed; i++ {
		if i > 0 {
			p.write(",")
		}
		item(i)
	}
	p.write(brackets[1:])
}

func (p *parts) result() ([]byte, bool) { return p.text, !p.failed && len(p.wire) == 0 }

func renderArray(element renderer) renderer {
	return func(dst, wire []byte) ([]byte, bool) {
		a, ok := parseArray(wire)
		if !ok || a.dimensions() == 0 {
			return append(dst, "{}"...), ok
		}
		p := parts{text: dst, wire: a.values}
		var bounds string
		var shifted bool
		for i := range a.dimensions() {
			length, lower := a.dimension(i)
			bounds += fmt.Sprintf("[%d:%d]", lower, lower+length-1)
			shifted, p.failed = shifted || lower != 1, p.failed || (length == 0 && i > 0)
		}
		if shifted {
			p.write(bounds + "=")
		}
		var nest func(depth int)
		nest = func(depth int) {
			if depth == a.dimensions() {
				p.value(element, "NULL")
				return
			}
			length, _ := a.dimension(depth)
			p.list("{}", length, func(int) { nest(depth + 1) })
		}
		nest(0)
		return p.result()
	}
}

// The flags in a range's first byte.
const (
	rangeEmpty = 1 << iota
	lowerInclusive
	upperInclusive
	lowerInfinite
	upperInfinite
)

func renderRange(bound renderer) renderer {
	return func(dst, wire []byte) ([]byte, bool) {
		if len(wire) == 0 || wire[0]&rangeEmpty != 0 {
			return append(dst, "empty"...), len(wire) == 1
		}
		flags, p := wire[0], parts{text: dst, wire: wire[1:]}
		brackets := []byte{"(["[flag(flags&lowerInclusive != 0)], ")]"[flag(flags&upperInclusive != 0)]}
		p.list(string(brackets), 2, func(i int) {
			if flags&(lowerInfinite<<i) == 0 {
				p.value(bound, "")
			}
		})
		return p.result()
	}
}

func renderMultirange(each renderer) renderer {
	return func(dst, wire []byte) ([]byte, bool) {
		if len(wire) < 4 {
			return dst, false
		}
		p := parts{text: dst, wire: wire[4:]}
		p.list("{}", int(binary.BigEndian.Uint32(wire)), func(int) {
			var ok bool
			p.text, ok = each(p.text, p.next())
			p.failed = p.failed || !ok
		})
		return p.result()
	}
}

func renderComposite(attributes []renderer) renderer {
	return func(dst, wire []byte) ([]byte, bool) {
		if len(wire) < 4 || int(binary.BigEndian.Uint32(wire)) != len(attributes) {
			return dst, false
		}
		p := parts{text: dst, wire: wire[4:]}
		p.list("()", len(attributes), func(i int) {
			p.wire = p.wire[min(4, len(p.wire)):] // the attribute's type
			p.value(attributes[i], "")
		})
		return p.result()
	}
}

func renderHstore(dst, wire []byte) ([]byte, bool) {
	if len(wire) < 4 {
		return dst, false
	}
	p := parts{text: dst, wire: wire[4:]}
	for i := uint32(0); i < binary.BigEndian.Uint32(wire) && !p.failed; i++ {
		if i > 0 {
			p.write(", ")
		}
		p.quote(p.next())
		p.write("=>")
		if value := p.next(); value != nil {
			p.quote(value)
		} else {
			p.write("NULL")
		}
	}
	return p.result()
}
