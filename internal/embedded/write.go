package embedded

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/ebitengine/purego"
)

// The engine ignores a failed write to a file. On a full disk it would acknowledge a part that
// cannot be read, or put one in the place of those that it has merged. So its calls to write go to
// one that ends the process instead, and it starts again from the parts that it had.

// Both are shared with the assembly, which sets the second where there is an engine to be had.
var libcWrite, checkedWriteAddress uintptr //nolint:unused // the assembly reads the first

// checkWrites redirects a loaded library's import of write. Anchor is any symbol that it exports.
func checkWrites(path string, handle uintptr, anchor string) error {
	library, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	if err != nil {
		return err
	}
	known := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == anchor })
	write := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "write" })
	imports := library.Section(".rela.plt")
	if known < 0 || write < 0 || imports == nil || checkedWriteAddress == 0 {
		return errUnknownEngine
	}
	relocations := make([]elf.Rela64, imports.Size/uint64(binary.Size(elf.Rela64{})))
	if err := binary.Read(imports.Open(), library.ByteOrder, relocations); err != nil {
		return err
	}
	slot := slices.IndexFunc(relocations, func(r elf.Rela64) bool { return int(elf.R_SYM64(r.Info)) == write+1 }) // symbols lacks the null one
	loaded, err := purego.Dlsym(handle, anchor)
	if slot < 0 || err != nil {
		return errors.Join(errUnknownEngine, err)
	}
	if libcWrite, err = purego.Dlsym(handle, "write"); err != nil {
		return err
	}
	var (
		protect func(address, length uintptr, protection int32) int32
		put     func(to uintptr, from *uintptr, length uintptr) uintptr
	)
	purego.RegisterLibFunc(&protect, handle, "mprotect")
	purego.RegisterLibFunc(&put, handle, "memcpy")
	entry, page := loaded-uintptr(symbols[known].Value)+uintptr(relocations[slot].Off), uintptr(os.Getpagesize())
	if protect(entry-entry%page, page, syscall.PROT_READ|syscall.PROT_WRITE) != 0 {
		return errUnknownEngine
	}
	put(entry, &checkedWriteAddress, 8)
	return nil
}

var errUnknownEngine = errors.New("this build of the engine cannot be made to notice a full disk; use the one that pgsilt fetches, or a ClickHouse server")
