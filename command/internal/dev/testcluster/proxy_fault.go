package testcluster

import (
	"io"
	"net"
	"net/http"
)

// Fault is a way for a Proxy to misbehave.
type Fault string

const (
	None      Fault = ""
	Status429 Fault = "429"
	Status500 Fault = "500"
	Status502 Fault = "502"
	Status503 Fault = "503"
	Status504 Fault = "504"
	Reset     Fault = "reset"    // resets the connection
	Truncate  Fault = "truncate" // forwards, then cuts the body short
	HTML200   Fault = "html"     // answers with a sign-in page
	NoIndex   Fault = "no-index" // forwards, then strips X-Nomad-Index
	Swallow   Fault = "swallow"  // never answers, even once the fault is lifted
)

var faultStatus = map[Fault]int{
	Status429: http.StatusTooManyRequests,
	Status500: http.StatusInternalServerError,
	Status502: http.StatusBadGateway,
	Status503: http.StatusServiceUnavailable,
	Status504: http.StatusGatewayTimeout,
}

// forwards reports whether Nomad's answer still reaches the client in some form.
func (f Fault) forwards() bool { return f == None || f == Truncate || f == NoIndex }

// answer stands in for Nomad under a fault that does not forward.
func (f Fault) answer(w http.ResponseWriter, r *http.Request) {
	switch f {
	case Swallow:
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	case Reset:
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		if tcp, ok := conn.(*countedConn).Conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		_ = conn.Close()
	case HTML200:
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, "<!DOCTYPE html><html><body>Please sign in</body></html>\n")
	default:
		http.Error(w, http.StatusText(faultStatus[f]), faultStatus[f])
	}
}
