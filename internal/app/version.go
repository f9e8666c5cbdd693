package app

import "runtime/debug"

// release is set by the linker.
var release string

// Version names this build.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}
