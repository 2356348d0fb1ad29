package tutti.bench;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.SQLException;
import org.apache.seata.rm.datasource.DataSourceProxy;

/** A database of accounts, behind HikariCP and Seata's AT proxy. */
final class Bank {
    /** The URL is JDBC's, without credentials. */
    record Address(String url, String user, String password, int connections) {}

    private static final String UNDO_TABLE = """
            CREATE TABLE undo_log (%s, branch_id BIGINT NOT NULL, xid VARCHAR(128) NOT NULL,
                context VARCHAR(128) NOT NULL, log_status INT NOT NULL, log_created TIMESTAMP(6) NOT NULL,
                log_modified TIMESTAMP(6) NOT NULL, UNIQUE (xid, branch_id))""";

    private final HikariDataSource pool = new HikariDataSource();
    private final DataSourceProxy proxy;

    Bank(Address address) throws SQLException {
        pool.setJdbcUrl(address.url());
        pool.setUsername(address.user());
        pool.setPassword(address.password());
        pool.setMaximumPoolSize(address.connections());
        boolean isMysql = address.url().startsWith("jdbc:mysql:");
        if (isMysql) {
            // As sqlx does: prepare each statement once, ask the server nothing that is known, use no TLS.
            pool.addDataSourceProperty("useServerPrepStmts", "true");
            pool.addDataSourceProperty("cachePrepStmts", "true");
            pool.addDataSourceProperty("useLocalSessionState", "true");
            pool.addDataSourceProperty("sslMode", "DISABLED");
            pool.addDataSourceProperty("allowPublicKeyRetrieval", "true");
        }
        try (var connection = pool.getConnection(); var statement = connection.createStatement()) {
            statement.execute(UNDO_TABLE.formatted(
                    isMysql ? "rollback_info LONGBLOB NOT NULL" : "id SERIAL, rollback_info BYTEA NOT NULL"));
        }
        proxy = new DataSourceProxy(pool);
    }

    /** One autocommit UPDATE, as a branch of this thread's transaction. */
    void add(int account, long amount) throws SQLException {
        try (var connection = proxy.getConnection();
                var update = connection.prepareStatement("UPDATE accounts SET balance = balance + ? WHERE id = ?")) {
            update.setLong(1, amount);
            update.setLong(2, account);
            update.executeUpdate();
        }
    }

    /** Rows of another status only fence off a late branch, and Seata keeps them for days. */
    boolean hasUndoRows() throws SQLException {
        try (var connection = pool.getConnection();
                var statement = connection.createStatement();
                var rows = statement.executeQuery("SELECT 1 FROM undo_log WHERE log_status = 0 LIMIT 1")) {
            return rows.next();
        }
    }

    void close() throws Exception {
        proxy.close();
        pool.close();
    }
}
