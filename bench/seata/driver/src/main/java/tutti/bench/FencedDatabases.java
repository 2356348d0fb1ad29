package tutti.bench;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.sql.DataSource;
import org.apache.seata.rm.fence.SpringFenceConfig;
import org.apache.seata.rm.tcc.api.BusinessActionContextUtil;
import org.springframework.jdbc.datasource.AbstractDataSource;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;

/**
 * Seata's fence takes one data source for the whole JVM. This one leads to the database that the running
 * phase's arguments name, so that each fence row commits with its account.
 */
final class FencedDatabases extends AbstractDataSource {
    static final String PARAMETER = "database";
    static final FencedDatabases INSTANCE = new FencedDatabases();

    private final List<DataSource> pools = new CopyOnWriteArrayList<>();

    private FencedDatabases() {
        new SpringFenceConfig(this, new DataSourceTransactionManager(this)).afterPropertiesSet();
    }

    /** Returns the number that names this pool. */
    int add(DataSource pool) {
        pools.add(pool);
        return pools.size() - 1;
    }

    @Override
    public Connection getConnection() throws SQLException {
        return current().getConnection();
    }

    @Override
    public Connection getConnection(String user, String password) throws SQLException {
        return current().getConnection(user, password);
    }

    private DataSource current() {
        return pools.get(BusinessActionContextUtil.getContext().getActionContext(PARAMETER, Integer.class));
    }
}
