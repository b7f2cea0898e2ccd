//! A server on loopback that stands in for another program.

/// Gives its URL. It serves HTTP/1 and HTTP/2 until the test ends.
pub fn serve(routes: axum::Router) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut server = tonic::transport::Server::builder().accept_http1(true);
        runtime.block_on(
            server
                .add_routes(routes.into())
                .serve_with_incoming(tokio_stream::wrappers::TcpListenerStream::new(listener)),
        )
    });
    url
}
