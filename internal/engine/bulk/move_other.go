//go:build !amd64

package bulk

func move(dst, src []byte) { copy(dst, src) }
