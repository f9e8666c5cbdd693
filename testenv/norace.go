//go:build !race

package testenv

// Race reports whether the tests, and so the binary under test, have the race detector.
const Race = false
