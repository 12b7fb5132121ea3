package serve

import "net"

// listenPrivately relies on the folder, whose access list a socket inherits.
func listenPrivately(path string) (net.Listener, error) { return net.Listen("unix", path) }
