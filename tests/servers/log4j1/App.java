import java.lang.management.ManagementFactory;
import java.util.Scanner;
import org.apache.log4j.Level;
import org.apache.log4j.LogManager;
import org.apache.log4j.Logger;

/** For each line of input, `LEVEL COUNT WORD`, logs the word that often and prints the line. */
public class App {
  public static void main(String[] arguments) {
    Logger logger = Logger.getLogger("shop.Cart");
    for (var input = new Scanner(System.in); input.hasNextLine(); ) {
      String[] order = input.nextLine().split(" ");
      var cause = order[0].equals("ERROR") ? new IllegalStateException("empty") : null;
      long waitsBefore = waits();
      for (int left = Integer.parseInt(order[1]); left > 0; left--) {
        logger.log(Level.toLevel(order[0]), "\"caf\u00e9\" " + order[2], cause);
      }
      // The appender's back-off ends any wait in seconds, so getting here would prove too little.
      System.out.println(waits() == waitsBefore ? String.join(" ", order) : "it had to wait");
    }
    LogManager.shutdown();
  }

  private static long waits() {
    long id = Thread.currentThread().getId();
    return ManagementFactory.getThreadMXBean().getThreadInfo(id).getWaitedCount();
  }
}
