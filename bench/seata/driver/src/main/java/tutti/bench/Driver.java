package tutti.bench;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.seata.rm.RMClient;
import org.apache.seata.tm.TMClient;

/**
 * Runs transactions on Seata for tutti-bench, which makes the databases and judges the results. Each
 * line of input is a {@link Request} in JSON, and is answered by a line with an {@link Answer}.
 */
public final class Driver {
    /** Jobs to run at once. Pools that none of them names are closed first. */
    record Request(long millis, List<Job> jobs) {}

    /** A job without databases loads the coordinator alone. */
    record Job(int callers, boolean hot, boolean rollback, int accounts, List<Bank.Address> databases) {}

    /** The seconds until the last caller had its answer, and from then until phase two was done. */
    record Answer(double calling, double draining, List<Caller.Tally> callers) {}

    private final Branches branches = Branches.install();
    private final Map<Bank.Address, Bank> banks = new HashMap<>();

    private Driver() {
        TMClient.init("bench", "bench");
        RMClient.init("bench", "bench");
        branches.offerEmptyResources();
    }

    /** Serves until its input ends. */
    public static void main(String[] arguments) {
        PrintStream answers = System.out;
        System.setOut(System.err);
        int status = 0;
        try {
            var driver = new Driver();
            var json = new ObjectMapper();
            var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line = requests.readLine(); line != null; line = requests.readLine()) {
                answers.println(json.writeValueAsString(driver.serve(json.readValue(line, Request.class))));
            }
        } catch (Throwable error) {
            error.printStackTrace();
            status = 1;
        }
        // Seata's threads would keep the process alive.
        Runtime.getRuntime().halt(status);
    }

    private Answer serve(Request request) throws Exception {
        openOnly(request.jobs().stream().flatMap(job -> job.databases().stream()).toList());
        long start = System.nanoTime();
        long end = start + request.millis() * 1_000_000;
        var callers = new ArrayList<Caller>();
        for (Job job : request.jobs()) {
            List<Bank> sides = job.databases().stream().map(banks::get).toList();
            for (int i = 0; i < job.callers(); i++) {
                callers.add(new Caller(job, sides, branches, end));
            }
        }
        List<Thread> threads = callers.stream().map(Thread::new).toList();
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        long answered = System.nanoTime();
        while (!isPhaseTwoDone()) {
            Thread.sleep(10);
        }
        double draining = (System.nanoTime() - answered) / 1e9;
        return new Answer((answered - start) / 1e9, draining, callers.stream().map(Caller::tally).toList());
    }

    private void openOnly(List<Bank.Address> wanted) throws Exception {
        for (Bank.Address address : List.copyOf(banks.keySet())) {
            if (!wanted.contains(address)) {
                banks.remove(address).close();
            }
        }
        for (Bank.Address address : wanted) {
            if (!banks.containsKey(address)) {
                banks.put(address, Bank.open(address));
            }
        }
    }

    private boolean isPhaseTwoDone() throws Exception {
        if (branches.anyAwaitsOrder()) {
            return false;
        }
        for (Bank bank : banks.values()) {
            if (bank.awaitsPhaseTwo()) {
                return false;
            }
        }
        return true;
    }
}
