package tutti.bench;

import org.apache.seata.rm.tcc.api.BusinessActionContext;
import org.apache.seata.rm.tcc.api.BusinessActionContextParameter;
import org.apache.seata.rm.tcc.api.LocalTCC;
import org.apache.seata.rm.tcc.api.TwoPhaseBusinessAction;
import org.springframework.jdbc.core.JdbcTemplate;

/** The TCC action, with the SQL of tutti-bench's tcc.rs. Each phase runs in the fence's transaction. */
@LocalTCC
public class Reserve {
    private final JdbcTemplate jdbc = new JdbcTemplate(FencedDatabases.INSTANCE);

    /** Public for Seata's proxy, which is a subclass. */
    public Reserve() {}

    /** The arguments are ints, since Seata's JSON cannot read back a long that it has written. */
    @TwoPhaseBusinessAction(name = "reserve", commitMethod = "confirm", rollbackMethod = "cancel", useTCCFence = true)
    public void attempt(
            @BusinessActionContextParameter(FencedDatabases.PARAMETER) int database,
            @BusinessActionContextParameter("id") int id,
            @BusinessActionContextParameter("amount") int amount) {
        jdbc.update("UPDATE accounts SET pending = pending + ? WHERE id = ?", (long) amount, (long) id);
    }

    public void confirm(BusinessActionContext context) {
        long amount = argument(context, "amount");
        jdbc.update("UPDATE accounts SET balance = balance + ?, pending = pending - ? WHERE id = ?",
                amount, amount, argument(context, "id"));
    }

    public void cancel(BusinessActionContext context) {
        jdbc.update("UPDATE accounts SET pending = pending - ? WHERE id = ?",
                argument(context, "amount"), argument(context, "id"));
    }

    private static long argument(BusinessActionContext context, String name) {
        return context.getActionContext(name, Integer.class);
    }
}
