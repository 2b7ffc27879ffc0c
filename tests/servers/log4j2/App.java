import java.util.Scanner;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.LogManager;

/** Takes the same orders as the application for log4j 1.2. */
public class App {
  public static void main(String[] arguments) {
    var logger = LogManager.getLogger("shop.Cart");
    new Scanner(System.in).useDelimiter("\n").forEachRemaining(order -> {
      String[] words = order.split(" ");
      Level level = Level.valueOf(words[0]);
      Throwable cause = level == Level.ERROR ? new IllegalStateException("empty") : null;
      for (int count = 0; count < Integer.parseInt(words[1]); count++) {
        logger.log(level, "\"caf\u00e9\" " + words[2], cause);
      }
      System.out.println(order);
    });
  }
}
