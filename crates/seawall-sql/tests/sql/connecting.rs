//! URLs, authentication and TLS.

use std::time::Duration;

use seawall_sql::{Database, Error};
use testkit::{MySql, Postgres};

use crate::server::{Server, load_json};

test_on_both_servers!(
    url_variants_are_accepted,
    invalid_url_fails_open_without_leaking_the_password
);

async fn open_database(url: &str) -> Result<Database, Error> {
    Database::at(url).timeout(Duration::from_secs(60)).open().await
}

async fn url_variants_are_accepted(server: Server) {
    server.execute(server.select_by_engine(
        "CREATE USER \"a b\" PASSWORD 'p@/?#+%é'",
        "CREATE USER 'a b' IDENTIFIED BY 'p@/?#+%é'; GRANT SELECT ON shop.* TO 'a b'",
    ));
    let url = server.url();
    let password = "p%40%2F%3F%23+%25é";
    let (_, location) = url.split_once('@').unwrap();
    let scheme = server.select_by_engine("PostgreSQL", "mariadb");
    for url in [
        format!(" {scheme}://a%20b:{password}@{location}\n"),
        format!("{scheme}://{location}?user=a%20b&password={password}&sslMode=DISABLED"),
    ] {
        open_database(&url).await.unwrap().ping().await.unwrap();
    }
}

#[tokio::test]
async fn url_parameter_selects_a_unix_socket() {
    let postgres = Postgres::start_with_config("unix_socket_directories = '..'");
    let directory = postgres.directory().display();
    let port = postgres.port();
    let url = format!("postgres://shop:swordfish@/shop?host={directory}&port={port}");
    open_database(&url).await.unwrap().ping().await.unwrap();
    let mysql = MySql::start();
    let url = format!("mysql://shop:swordfish@/shop?socket={}/socket", mysql.directory().display());
    open_database(&url).await.unwrap().ping().await.unwrap();
}

async fn invalid_url_fails_open_without_leaking_the_password(server: Server) {
    let url = server.url();
    assert!(!format!("{:?}", open_database(&url).await.unwrap()).contains("sword"));
    for (url, reason) in [
        (url.replace("swordfish", "swordfish2"), "is rejected"),
        (url.clone() + "s", "shops"),
        (url.replace("swordfish", "sword/fish"), "percent-encode"),
        (url.replace("swordfish", "12/swordfish"), "percent-encode"),
        (url.replace("swordfish", "12?swordfish"), "percent-encode"),
        (url.replace("swordfish", "12#swordfish"), "percent-encode"),
        (url.clone() + "?sslmode=disable&useSSL=swordfish", "unknown parameter, `useSSL`;"),
        (url.clone() + "?password=sword&fish=1", "unknown parameter;"),
        (url.clone() + "?swordfish", "unknown parameter;"),
        (url.replace("swordfish", "12?swordfish=1"), "unknown parameter;"),
        (format!("jdbc:{url}"), "remove the leading jdbc:"),
        (url.clone() + "?sslmode=swordfish", "verify-full"),
        (url.strip_suffix("/shop").unwrap().into(), "must include"),
    ] {
        let error = open_database(&url).await.unwrap_err().to_string();
        assert!(error.starts_with("`url` ") && error.contains(reason), "{url}: {error}");
        assert!(!error.contains("fish"), "{error}");
    }
}

/// `tls_server` supports TLS. `plaintext_server` does not, and has a different CA file.
async fn assert_tls(tls_server: Server, plaintext_server: Server) {
    let [mode, ca_parameter] =
        tls_server.select_by_engine(["sslmode", "sslrootcert"], ["ssl-mode", "ssl-ca"]);
    let format_ca_parameter = |server: &Server| {
        format!(
            "{ca_parameter}={}/ca.pem",
            with_server!(server, server => server.directory()).display()
        )
    };
    let trusted_ca = format_ca_parameter(&tls_server);
    let untrusted_ca = format_ca_parameter(&plaintext_server);
    let cipher_query = tls_server.select_by_engine(
        "SELECT 1 AS id, cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND 1 IN ({keys})",
        "SELECT 1 AS id, variable_value FROM SCHEMA.session_status
         WHERE variable_name = 'Ssl_cipher' AND 1 IN ({keys})",
    );
    let cipher_query = match &tls_server {
        Server::MySql(mysql) if mysql.is_mariadb() => {
            cipher_query.replace("SCHEMA", "information_schema")
        }
        _ => cipher_query.replace("SCHEMA", "performance_schema"),
    };
    let is_encrypted = async |url: &str, parameters: &str| {
        let query = open_database(&format!("{url}?{parameters}")).await?.query(&cipher_query, "id");
        Ok::<_, Error>(load_json(&query.prepare().await?, &["1"]).await["1"].contains("TLS"))
    };
    let url = tls_server.url();
    let wrong_host_url = url.replace("127.0.0.1", "localhost");
    for parameters in
        ["", &format!("{mode}=require"), &trusted_ca, &format!("{mode}=verify-ca&{trusted_ca}")]
    {
        assert_eq!(is_encrypted(&url, parameters).await, Ok(true), "{parameters}");
    }
    assert_eq!(is_encrypted(&url, &format!("{mode}=disable")).await, Ok(false));
    assert_eq!(is_encrypted(&plaintext_server.url(), "").await, Ok(false));
    let wrong_host_result =
        is_encrypted(&wrong_host_url, &format!("{mode}=verify-ca&{trusted_ca}")).await;
    assert_eq!(
        wrong_host_result.is_ok(),
        tls_server.select_by_engine(true, false),
        "{wrong_host_result:?}"
    );
    for (url, parameters, reason) in [
        (&plaintext_server.url(), format!("{mode}=require"), "does not support TLS"),
        (&url, format!("{mode}=verify-full"), "trust"),
        (&url, format!("{mode}=verify-ca"), "no CA certificate"),
        (&url, format!("{mode}=require&{untrusted_ca}"), "certificate"),
        (&wrong_host_url, format!("{mode}=VERIFY_IDENTITY&{trusted_ca}"), "not valid for name"),
        (&url, format!("{ca_parameter}=missing.pem"), "missing.pem"),
    ] {
        let error = is_encrypted(url, &parameters).await.unwrap_err().to_string();
        assert!(error.starts_with("`url` "), "{parameters}: {error}");
        assert!(error.contains(reason) || error.contains("UnknownIssuer"), "{parameters}: {error}");
    }
}

#[tokio::test]
async fn postgres_enforces_the_tls_mode() {
    let [tls_server, plaintext_server] =
        [Postgres::TLS_CONFIG, ""].map(Postgres::start_with_config).map(Server::Postgres);
    assert_tls(tls_server, plaintext_server).await;
}

#[tokio::test]
async fn mysql_enforces_the_tls_mode() {
    let settings = [MySql::TLS_CONFIG, MySql::NO_TLS_CONFIG]
        .map(|tls| format!("{tls}\nperformance_schema = ON"));
    let [tls_server, plaintext_server] =
        settings.map(|settings| Server::MySql(MySql::start_with_config(&settings)));
    assert_tls(tls_server, plaintext_server).await;
}
