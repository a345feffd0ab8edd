// An HTTP server on loopback, and 8 clients of its own that each ask for /fast 20 times and for
// /slow, which sleeps for 2 ms, 5 times.
package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

//go:noinline
func handle(writer http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/slow" {
		time.Sleep(2 * time.Millisecond)
	}
	io.WriteString(writer, request.URL.Path)
}

func main() {
	server := httptest.NewServer(http.HandlerFunc(handle))
	var clients sync.WaitGroup
	var right int32

	for client := 0; client < 8; client++ {
		clients.Add(1)
		go func() {
			defer clients.Done()
			for i := 0; i < 25; i++ {
				path := "/fast"
				if i%5 == 0 {
					path = "/slow"
				}
				response, err := server.Client().Get(server.URL + path)
				if err != nil {
					panic(err)
				}
				if body, _ := io.ReadAll(response.Body); string(body) == path {
					atomic.AddInt32(&right, 1)
				}
				response.Body.Close()
			}
		}()
	}
	clients.Wait()
	server.Close()
	fmt.Println(right, "right")
}
