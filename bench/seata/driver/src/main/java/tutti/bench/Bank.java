package tutti.bench;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.SQLException;
import javax.sql.DataSource;
import org.apache.seata.core.model.BranchType;

/** A database of accounts, behind HikariCP and one of Seata's modes. */
abstract sealed class Bank permits AtBank, TccBank, XaBank {
    /** The URL is JDBC's, without credentials. */
    record Address(BranchType mode, String url, String user, String password, int connections) {
        boolean isMysql() {
            return url.startsWith("jdbc:mysql:");
        }
    }

    final HikariDataSource pool = new HikariDataSource();

    Bank(Address address) {
        pool.setJdbcUrl(address.url());
        pool.setUsername(address.user());
        pool.setPassword(address.password());
        pool.setMaximumPoolSize(address.connections());
        if (address.isMysql()) {
            // As sqlx does: prepare each statement once, ask the server nothing that is known, use no TLS.
            pool.addDataSourceProperty("useServerPrepStmts", "true");
            pool.addDataSourceProperty("cachePrepStmts", "true");
            pool.addDataSourceProperty("useLocalSessionState", "true");
            pool.addDataSourceProperty("sslMode", "DISABLED");
            pool.addDataSourceProperty("allowPublicKeyRetrieval", "true");
        }
    }

    static Bank open(Address address) throws SQLException {
        return switch (address.mode()) {
            case AT -> new AtBank(address);
            case TCC -> new TccBank(address);
            case XA -> new XaBank(address);
            default -> throw new IllegalArgumentException("there is no bank in mode " + address.mode());
        };
    }

    /** Changes a balance, as a branch of this thread's transaction. */
    abstract void add(int account, int amount) throws SQLException;

    abstract boolean awaitsPhaseTwo() throws SQLException;

    void close() throws Exception {
        pool.close();
    }

    /** One autocommit UPDATE. */
    static void addThrough(DataSource proxy, int account, int amount) throws SQLException {
        try (var connection = proxy.getConnection();
                var update = connection.prepareStatement("UPDATE accounts SET balance = balance + ? WHERE id = ?")) {
            update.setLong(1, amount);
            update.setLong(2, account);
            update.executeUpdate();
        }
    }

    final void execute(String sql) throws SQLException {
        try (var connection = pool.getConnection(); var statement = connection.createStatement()) {
            statement.execute(sql);
        }
    }

    final boolean findsRow(String sql) throws SQLException {
        try (var connection = pool.getConnection();
                var statement = connection.createStatement();
                var rows = statement.executeQuery(sql)) {
            return rows.next();
        }
    }
}
