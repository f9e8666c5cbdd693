package codec

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
)

// appendClock writes microseconds as hours, minutes, seconds and any fraction.
func appendClock(dst []byte, micros uint64) []byte {
	seconds := micros / 1e6
	dst = appendPadded(dst, seconds/3600, 10)
	dst = appendPadded(append(dst, ':'), seconds/60%60, 10)
	dst = appendPadded(append(dst, ':'), seconds%60, 10)
	if micros%1e6 == 0 {
		return dst
	}
	return bytes.TrimRight(appendPadded(append(dst, '.'), micros%1e6, 1e5), "0")
}

// appendPadded writes n with at least as many digits as unit has.
func appendPadded(dst []byte, n, unit uint64) []byte {
	for ; unit > max(n, 1); unit /= 10 {
		dst = append(dst, '0')
	}
	return strconv.AppendUint(dst, n, 10)
}

func appendTimeZoned(dst, wire []byte) []byte {
	west, sign := int64(int32(binary.BigEndian.Uint32(wire[8:]))), byte('-')
	if west <= 0 {
		west, sign = -west, '+'
	}
	dst = appendClock(append(appendClock(dst, binary.BigEndian.Uint64(wire)), sign), uint64(west)*1e6)
	return bytes.TrimSuffix(bytes.TrimSuffix(dst, []byte(":00")), []byte(":00"))
}

// appendInterval reads microseconds, days and months, and writes them as PostgreSQL does by default.
func appendInterval(dst, wire []byte) []byte {
	micros := int64(binary.BigEndian.Uint64(wire))
	days, months := int64(int32(binary.BigEndian.Uint32(wire[8:]))), int64(int32(binary.BigEndian.Uint32(wire[12:])))
	switch {
	case months == math.MaxInt32 && days == months && micros == math.MaxInt64:
		return append(dst, "infinity"...)
	case months == math.MinInt32 && days == months && micros == math.MinInt64:
		return append(dst, "-infinity"...)
	}
	start, afterMinus := len(dst), false
	begin := func(n int64) {
		if len(dst) > start {
			dst = append(dst, ' ')
		}
		if afterMinus && n > 0 {
			dst = append(dst, '+')
		}
		afterMinus = n < 0
	}
	for i, n := range [...]int64{months / 12, months % 12, days} {
		if n == 0 {
			continue
		}
		begin(n)
		if dst = append(strconv.AppendInt(dst, n, 10), [...]string{" year", " mon", " day"}[i]...); n != 1 {
			dst = append(dst, 's')
		}
	}
	if micros == 0 && len(dst) > start {
		return dst
	}
	if begin(micros); micros < 0 {
		dst, micros = append(dst, '-'), -micros
	}
	return appendClock(dst, uint64(micros))
}
